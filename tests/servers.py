"""Real servers, each a process of its own on loopback."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = [sys.executable, "-m", "thetahat.clients.cli"]


def wait_until(condition, seconds=120, every=0.02):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(every)
    return result


def clean_environment(**variables):
    kept = {key: value for key, value in os.environ.items() if key == "THETAHAT_CACHE_DIR" or "THETAHAT_" not in key}
    return kept | variables


class Server:
    """`thetahat serve` with its data and log under `folder`. It keeps its port when it is started again.

    Keywords are options: Server(tmp_path, idle_seconds=0, require_token=True).
    """

    def __init__(self, folder, **options):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.data_dir = Path(folder) / "data"
        self.log_path = Path(folder) / "server.log"
        self.options = {"port": 0, "data_dir": self.data_dir} | options
        self.variables = {}
        self.process = None
        self.url = None

    @property
    def ws_url(self):
        return "ws" + self.url.removeprefix("http")

    @property
    def log(self):
        return self.log_path.read_text()

    def launch(self, arguments, log):
        return subprocess.Popen([*PROGRAM, *arguments], stdout=log, stderr=log, env=clean_environment(**self.variables))

    def start(self):
        arguments = ["serve"]
        for name, value in self.options.items():
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        with self.log_path.open("ab") as log:
            start = log.tell()
            self.process = self.launch(arguments, log)

        def announced():
            text = self.log_path.read_bytes()[start:].decode(errors="replace")
            if self.process.poll() is not None:
                raise RuntimeError(f"the server ended with status {self.process.returncode}:\n{text}")
            return next((json.loads(line)["url"] for line in text.split("\n")[:-1] if '"Ready at' in line), None)

        try:
            self.url = wait_until(announced, seconds=280, every=0.01)  # the first start compiles the kernels
        except BaseException:
            self.kill()
            raise
        self.options["port"] = int(self.url.rpartition(":")[2])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def _serve_forked(arguments, log_path):
    from thetahat.clients.cli import main

    os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND), 2)
    sys.argv[1:] = arguments
    main()


class _Forked:
    """As much of Popen as a Server uses."""

    def __init__(self, process):
        process.start()
        self.pid, self.kill, self._process = process.pid, process.kill, process

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.returncode


class ForkedServer(Server):
    """Starts ten times as fast, from a process that has done the imports and nothing else. For many restarts."""

    def launch(self, arguments, log):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["thetahat.service.server", "thetahat.kernels.estimator"])
        return _Forked(context.Process(target=_serve_forked, args=(arguments, log.name)))
