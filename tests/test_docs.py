"""The docs' examples run, in the order of their page, against a real server. A `console` block is not run."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.datasets import dataset_path
from tests.nats_servers import NatsServer, free_ports
from tests.servers import Server
from thetahat.kernels import Estimator

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A page that names one of these finds it in its folder.
RECORDS = ["rigs/tclab_two_heaters.csv"]
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"], "bash": ["bash", "-ec"]}


def title(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_example(command, folder, environment):
    """What it leaves running in the background is ended."""
    with (folder / "output.log").open("w+") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            process.wait(200)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        assert process.returncode == 0, f"{command[-1]}\n{log.read()}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(kind in RUNNERS for kind, _ in blocks(page))], ids=title
)
def test_the_examples_run(page, tmp_path):
    for name in RECORDS:
        if Path(name).name in page.read_text(encoding="utf-8"):
            shutil.copy(dataset_path(name), tmp_path)
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path / "server"))
        ports = {"8000": server.options["port"], "8001": free_ports(1)[0]}
        if "127.0.0.1:4222" in page.read_text(encoding="utf-8"):
            ports["4222"] = stack.enter_context(NatsServer(tmp_path / "nats")).port
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {
            "THETAHAT_URL": server.url,
            "THETAHAT_DATA_DIR": str(server.data_dir),
            "PATH": path,
        }
        for kind, code in blocks(page):
            if kind in RUNNERS:
                here = re.sub(r"(127\.0\.0\.1:|--port )(\d+)", lambda port: f"{port[1]}{ports[port[2]]}", code)
                run_example([*RUNNERS[kind], here], tmp_path, environment)


def test_the_specs_are_valid():
    tables = [tomllib.loads(code) for page in PAGES for kind, code in blocks(page) if kind == "toml"]
    assert [Estimator(table) for table in tables if "outputs" in table]


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
