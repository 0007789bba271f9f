"""Each fault is done to a cluster under load, and returns the longest that its feeds were held up, in seconds."""

import signal

from tests.servers import wait_until
from tests.service.cluster.harness import SHARDS, Load, assert_same_bits, is_ready, metric


def kill_a_node(cluster, load):
    cluster.nodes[1].kill()
    return load.seconds_until_going()


def kill_a_nats_server(cluster, load):
    cluster.busiest_nats().kill()
    return load.seconds_until_going()


def kill_a_node_and_a_nats_server(cluster, load):
    cluster.busiest_nats().kill()
    cluster.nodes[1].kill()
    return load.seconds_until_going()


def freeze_a_node_past_its_lease(cluster, load):
    frozen, other = cluster.nodes
    fenced = frozen.log.count('"fenced": true')
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        through_the_proxy = load.seconds_until_going(cluster.url)
        assert metric(other.url, "thetahat_shards") == SHARDS
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    # Its own feeds have been waiting at its door, and it wakes to their samples as if it still had its shards.
    after_waking = load.seconds_until_going()
    wait_until(lambda: frozen.log.count('"fenced": true') == fenced + SHARDS // 2)
    return max(through_the_proxy, after_waking)


def restart_everything_in_turn(cluster, load):
    waits = []
    for server in (*cluster.nodes, *cluster.nats):
        status = server.stop()
        assert status == 0 or server in cluster.nats
        waits.append(load.seconds_until_going(cluster.url))
        cluster.mend()
        waits.append(load.seconds_until_going())
    return max(waits)


def kill_all_nats_servers(cluster, load):
    for server in cluster.nats:
        server.kill()
    wait_until(lambda: not any(is_ready(node.url) for node in cluster.nodes))
    sent = dict(load.sent)
    wait_until(lambda: all(metric(node.url, "thetahat_shards") == 0 for node in cluster.nodes), every=0.2)
    wait_until(lambda: all(load.sent[name] > count for name, count in sent.items()))
    assert all(acked <= sent[name] < load.sent[name] for name, acked in load.acked().items())
    assert not any(is_ready(node.url) for node in cluster.nodes)
    for server in cluster.nats:
        server.start()
    return load.seconds_until_going()


FAULTS = (
    kill_a_node,
    kill_a_nats_server,
    kill_a_node_and_a_nats_server,
    freeze_a_node_past_its_lease,
    restart_everything_in_turn,
)


def survive(cluster, fault):
    """Feeds come through the proxy and straight to the first node. Sessions of earlier runs are checked again."""
    cluster.mend()
    with Load(cluster.url, cluster.nodes[0].url) as load:
        load.seconds_until_going()
        seconds = fault(cluster, load)
        cluster.expected |= load.finish()
    assert_same_bits(cluster.nodes[0].url, cluster.expected)
    load.assert_kept(cluster.nodes[0].url, cluster.expected)
    return seconds
