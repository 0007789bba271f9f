"""`thetahat backup`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from thetahat.clients.cli.serve import DataDir, data_folder


def backup(target: Annotated[Path, Argument(help="A new or empty folder.")], data_dir: DataDir = None) -> None:
    """Copy a server's sessions and tokens, even while it runs."""
    from thetahat.service.stores.sqlite import back_up

    back_up(data_folder(data_dir), target)
    print(f"Copied to {target}. To restore it, serve that folder with --data-dir")
