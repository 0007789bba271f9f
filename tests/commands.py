"""Runs the command line, in this process or in another."""

import json
import subprocess
from contextlib import contextmanager

from typer.testing import CliRunner

from tests.servers import PROGRAM, clean_environment
from thetahat.clients.cli import build_app


def run(*arguments):
    """What it prints. A user's error is raised, as it is before `main` words it."""
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_json(*arguments):
    return json.loads(run(*arguments, "--json"))


def run_apart(*arguments, **options):
    return subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)


def thetahat(*arguments, **variables):
    """`run_apart`, with no THETAHAT_ variables but these."""
    return run_apart(*arguments, env=clean_environment(**variables))


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen([*PROGRAM, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()
