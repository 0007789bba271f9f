# Three NATS servers, two nodes and a proxy. Set THETAHAT_TOKEN and NATS_PASSWORD as docs/cluster.md shows, and then:
#   docker compose -f docker/cluster/compose.yaml up --build
name: thetahat-cluster

x-contained: &contained
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: local  # rotates

x-nats: &nats
  <<: *contained
  image: nats:2.11-alpine
  command: [--config, /etc/nats/cluster.conf]
  networks: [store]

# NATS reads a variable as it would its configuration file, so the quotes keep a password that starts with a digit text.
x-nats-password: &nats-password
  NATS_PASSWORD: '"${NATS_PASSWORD:?letters and digits}"'

x-node: &node
  <<: *contained
  build:
    context: ../..
    dockerfile: docker/Dockerfile
  environment:
    THETAHAT_TOKEN: ${THETAHAT_TOKEN:?an admin token of at least 16 characters}
    THETAHAT_NATS: >-
      nats://thetahat:${NATS_PASSWORD}@nats-1:4222,
      nats://thetahat:${NATS_PASSWORD}@nats-2:4222,
      nats://thetahat:${NATS_PASSWORD}@nats-3:4222
  tmpfs: [/tmp]
  networks: [store, front]
  depends_on: [nats-1, nats-2, nats-3]
  stop_grace_period: 15s

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-password, NATS_NAME: nats-1}
    volumes: ["./nats.conf:/etc/nats/cluster.conf:ro", "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-password, NATS_NAME: nats-2}
    volumes: ["./nats.conf:/etc/nats/cluster.conf:ro", "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-password, NATS_NAME: nats-3}
    volumes: ["./nats.conf:/etc/nats/cluster.conf:ro", "nats-3:/data"]

  # A node's volume holds only its compiled kernels, and uploads while they are read.
  node-1:
    <<: *node
    volumes: ["node-1:/data"]
  node-2:
    <<: *node
    volumes: ["node-2:/data"]

  proxy:
    <<: *contained
    image: haproxy:3.0-alpine
    environment: {LISTEN: ":8000", NODE_1: "node-1:8000", NODE_2: "node-2:8000"}
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:8000:8000"]
    networks: [front]
    depends_on: [node-1, node-2]

networks:
  front:
  store:
    internal: true

volumes:
  nats-1:
  nats-2:
  nats-3:
  node-1:
  node-2:
