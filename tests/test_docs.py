"""The docs' examples run, in the order of their page, against a real server. A `console` block is not run."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.servers import Server
from thetahat.kernels import Estimator

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"], "bash": ["bash", "-ec"]}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(kind in RUNNERS for kind, _ in blocks(page))], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    with Server(tmp_path / "server") as server:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {
            "THETAHAT_URL": server.url,
            "THETAHAT_DATA_DIR": str(tmp_path / "data"),
            "PATH": path,
        }
        for kind, code in blocks(page):
            if kind in RUNNERS:
                command = [*RUNNERS[kind], code.replace("127.0.0.1:8000", server.url.partition("//")[2])]
                result = subprocess.run(
                    command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
                )
                assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"


def test_the_specs_are_valid():
    tables = [tomllib.loads(code) for page in PAGES for kind, code in blocks(page) if kind == "toml"]
    assert [Estimator(table) for table in tables if "outputs" in table]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
