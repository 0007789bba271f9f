import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for top in ("kernels", "service", "clients") for path in (ROOT / top).rglob("*.py")}
    assert set(listed) == {".".join(("thetahat", *folder.relative_to(ROOT).parts)) for folder in folders}


def test_the_image_has_every_extra_that_a_server_uses_and_keeps_uploads_on_its_volume():
    extras = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    dockerfile = (ROOT / "docker" / "Dockerfile").read_text()
    assert set(re.search(r"'\.\[(.*)\]'", dockerfile)[1].split(",")) == extras - {"test", "benchmark", "docs"}
    assert re.search(r"TMPDIR=(\S+)", dockerfile)[1] == re.search(r"VOLUME (\S+)", dockerfile)[1]
