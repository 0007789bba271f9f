"""Specs for common plants. Each is a plain TOML file, to copy and edit."""

from importlib.resources import files

from thetahat.kernels.spec import unknown_name


def preset_names() -> list[str]:
    """The names that `preset_text` takes, sorted."""
    return sorted(file.name.removesuffix(".toml") for file in files(__name__).iterdir() if file.name.endswith(".toml"))


def preset_text(name: str) -> str:
    """A preset's spec as commented TOML. Raises ValueError for an unknown name."""
    if name not in preset_names():
        raise ValueError(unknown_name(name, preset_names(), "preset"))
    return (files(__name__) / f"{name}.toml").read_text(encoding="utf-8")
