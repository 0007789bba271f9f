"""A real Mosquitto broker on a free port, and a publisher to it."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest
from paho.mqtt import client as mqtt

from tests.nats_servers import free_ports
from tests.servers import wait_until


@contextmanager
def mosquitto(folder, port=0, anonymous=True, more=""):
    program = shutil.which("mosquitto", path=os.environ.get("PATH", "") + ":/usr/sbin:/usr/local/sbin")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "install Mosquitto, such as by apt-get install mosquitto"
        )
    port = port or free_ports(1)[0]
    settings = folder / "mosquitto.conf"
    settings.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous {str(anonymous).lower()}\nmax_queued_messages 0\n" + more
    )

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "-c", settings], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(listens)
            yield port
        finally:
            process.kill()


@contextmanager
def publisher(port):
    """Gives a function that publishes (topic, payload) pairs at QoS 1, and returns once the broker has them."""
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.max_inflight_messages_set(0)
    client.connect("127.0.0.1", port)
    client.loop_start()
    wait_until(client.is_connected)

    def publish(messages, retain=False, qos=1):
        for receipt in [client.publish(topic, payload, qos=qos, retain=retain) for topic, payload in messages]:
            receipt.wait_for_publish(60)

    try:
        yield publish
    finally:
        client.disconnect()
        client.loop_stop()
