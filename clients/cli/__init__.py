"""The command line. Each command is a module that holds a function, or a typer group, of its own name.

A command's module imports anything heavy inside the function, so that `--help` answers at once.
"""

import gc
import importlib
import io
import os
import sys

import typer

from thetahat.clients.cli.errors import USER_ERRORS, explain, printable

COMMANDS = (
    "demo",
    "example",
    "inspect",
    "init",
    "fit",
    "export",
    "feed",
    "sessions",
    "theta",
    "watch",
    "samples",
    "reproduce",
    "serve",
    "token",
    "backup",
    "migrate",
)


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def thetahat() -> None:
        """Learn a vehicle's model from its signals, and know whether to believe it."""

    for name in COMMANDS:
        command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    # Importing numba and polars makes many objects that all stay, and searching them for garbage slows the start.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        build_app()(prog_name="thetahat")
    except USER_ERRORS as error:
        print(f"Error: {printable(explain(error))}", file=sys.stderr)
        sys.exit(1)
    except Exception as error:
        if os.environ.get("THETAHAT_TRACEBACK"):
            raise
        fault = printable(f"{type(error).__name__}: {error}".splitlines()[0])
        sys.exit(f"Error: a fault in thetahat ({fault}). Set THETAHAT_TRACEBACK=1 to see where.")
    finally:
        # Spares the exit a search for garbage among all that numba has loaded.
        gc.freeze()
