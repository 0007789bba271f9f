import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for top in ("kernels", "service", "clients") for path in (ROOT / top).rglob("*.py")}
    assert set(listed) == {".".join(("thetahat", *folder.relative_to(ROOT).parts)) for folder in folders}
