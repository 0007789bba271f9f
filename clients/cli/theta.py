from typing import Annotated

from typer import Argument

from thetahat.clients.cli import options


def theta(
    session: Annotated[str, Argument(metavar="ID")], url: options.Url = None, as_json: options.AsJson = False
) -> None:
    """Show a session's parameters, and whether to believe them."""
    from thetahat.clients import Client
    from thetahat.clients.cli import terminal

    with Client(url) as client:
        estimate = client.theta(session)
        if as_json:
            terminal.show_json(estimate)
            return
        diagnostics = client.diagnostics(session)
    terminal.show(terminal.estimate_view(estimate, diagnostics, every=True))
