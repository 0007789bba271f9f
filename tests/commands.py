"""Runs the command line, in this process or in another."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

from typer.testing import CliRunner

from thetahat.clients.cli import build_app

PROGRAM = [sys.executable, "-m", "thetahat.clients.cli"]


def run(*arguments):
    """What it prints. A user's error is raised, as it is before `main` words it."""
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_json(*arguments):
    return json.loads(run(*arguments, "--json"))


def run_apart(*arguments, **options):
    return subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen([*PROGRAM, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.02)
    return result
