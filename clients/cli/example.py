from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def example(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Leave it out to list the examples.")] = None,
    file: Annotated[str | None, Argument(metavar="[FILE]", help="[default: NAME.csv]")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Another number gives another run of the same plant.")] = 0,
) -> None:
    """Write a simulated log as CSV, and say what is true of its plant."""
    import numpy as np

    from thetahat.clients.demo.logs import LOGS
    from thetahat.kernels.spec import unknown_name

    if name is None:
        for each, (about, _) in LOGS.items():
            print(f"{each:{max(map(len, LOGS))}}  {about}")
        return
    if name not in LOGS:
        raise ValueError(unknown_name(name, list(LOGS), "example"))
    path = Path(file or f"{name}.csv")
    if path.exists():
        raise ValueError(f"{path} exists, and is left as it is. Give another name: thetahat example {name} FILE")
    columns, truth = LOGS[name][1](seed)
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, "%.6g", ",", header=",".join(columns), comments="", encoding="utf-8")
    print(f"Wrote {path}. The truth: {truth}.")
