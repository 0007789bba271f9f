from typing import Annotated

from typer import Option


def demo(
    seconds: Annotated[
        float | None, Option(min=0, metavar="N", help="End after this long. [default: at Ctrl-C]")
    ] = None,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Feed this server instead of starting one.")] = None,
    browser: Annotated[bool, Option(help="Open the dashboard, if this is an interactive terminal.")] = True,
) -> None:
    """Start a server, and watch it learn four simulated cars."""
    from thetahat.clients.cli.demonstration import demonstrate

    demonstrate(seconds, url, browser)
