# One server, and simulated cars that feed it: docker compose -f docker/compose.yaml up --build
name: thetahat

x-thetahat: &thetahat
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # rotates

services:
  server:
    <<: *thetahat
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]
    restart: unless-stopped
    stop_grace_period: 15s

  demo:
    <<: *thetahat
    depends_on:
      server:
        condition: service_healthy
    volumes: ["data:/server:ro"]
    environment:
      THETAHAT_CACHE_DIR: /tmp/kernels
      TMPDIR: /tmp
    healthcheck:
      disable: true
    init: true
    entrypoint: [sh, -c]
    command:
      - THETAHAT_TOKEN=$$(cat /server/admin-token) exec thetahat demo --url http://server:8000 --no-browser

volumes:
  data:
