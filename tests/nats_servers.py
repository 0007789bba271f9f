"""Real NATS servers on loopback, each a process of its own."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from tests.servers import wait_until


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"the tests need {name}: apt-get install {name}"
    return path


def free_ports(count):
    """From below the range that the system hands out, so that a port stays free while its server is down.

    The UDP port of the same number stays bound until this process ends, which keeps other test processes off it.
    """
    ports, port = [], 10_000 + os.getpid() * 61 % 20_000
    while len(ports) < count:
        port += 1
        with socket.socket(type=socket.SOCK_DGRAM) as reservation, suppress(OSError):
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            reservation.detach()
            ports.append(port)
    return ports


class NatsServer:
    """`config` is added to its configuration file. It keeps its port and its data when it is started again."""

    def __init__(self, folder, config=""):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self._monitor = free_ports(2)
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None
        (self.folder / "nats.conf").write_text(
            f"listen: 127.0.0.1:{self.port}\nhttp: 127.0.0.1:{self._monitor}\n"
            f'jetstream {{ store_dir: "{self.folder}" }}\n{config}\n'
        )

    def start(self):
        path = self.folder / "nats.log"
        with path.open("ab") as log:
            start = log.tell()
            self.process = subprocess.Popen([program("nats-server"), "-c", self.folder / "nats.conf"], stderr=log)

        def listening():
            text = path.read_bytes()[start:]
            assert self.process.poll() is None, text.decode()
            return b"Server is ready" in text

        try:
            wait_until(listening)
        except BaseException:
            self.kill()
            raise
        return self

    def _jetstream(self):
        url = f"http://127.0.0.1:{self._monitor}/jsz?accounts=true&streams=true"
        return httpx.get(url, trust_env=False, verify=False, timeout=30).json()

    def stored_bytes(self):
        return self._jetstream()["bytes"]

    def streams_led(self):
        accounts = self._jetstream().get("account_details", ())
        streams = [stream for account in accounts for stream in account.get("stream_detail", ())]
        return [stream for stream in streams if stream.get("cluster", {}).get("leader") == self.folder.name]

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def three_servers(folder):
    """A NATS cluster, not yet started."""
    ports = free_ports(3)
    routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports)
    return [
        NatsServer(
            Path(folder) / f"nats-{k}",
            f"server_name: nats-{k}\ncluster {{ name: test, listen: 127.0.0.1:{port}, routes: [{routes}] }}",
        )
        for k, port in enumerate(ports)
    ]
