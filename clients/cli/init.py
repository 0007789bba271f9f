from pathlib import Path
from typing import Annotated

from typer import Argument


def init(
    preset: Annotated[str | None, Argument(metavar="[PRESET]", help="Leave it out to list the presets.")] = None,
    file: Annotated[str | None, Argument(metavar="[FILE]", help="[default: PRESET.toml; - prints it]")] = None,
) -> None:
    """Write out a preset's spec, to edit."""
    from thetahat.kernels.presets import preset_names, preset_text

    if preset is None:
        width = max(map(len, preset_names()))
        for name in preset_names():
            print(f"{name:{width}}  {preset_text(name).splitlines()[0].lstrip('# ')}")
        return
    text = preset_text(preset)
    if file == "-":
        print(text, end="")
        return
    path = Path(file or f"{preset}.toml")
    if path.exists():
        raise ValueError(f"{path} exists, and is left as it is. Give another name: thetahat init {preset} FILE")
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {path}. Edit it, then run: thetahat fit LOG --spec {path}")
