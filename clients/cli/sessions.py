from typing import Annotated, Any

from typer import Option

from thetahat.clients.cli import options


def sessions(
    prefix: Annotated[str | None, Option(metavar="TEXT", help="Only ids that begin like this.")] = None,
    tag: Annotated[list[str] | None, Option(metavar="KEY[:VALUE]", help="Only sessions with this tag.")] = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """List a server's sessions."""
    from thetahat.clients import Client
    from thetahat.clients.cli import terminal
    from thetahat.service.limits import PAGE_SESSIONS

    listings: list[dict[str, Any]] = []
    with Client(url) as client:
        after = None
        while not listings or after:
            page = client.sessions(prefix=prefix, tag=tag, after=after, limit=PAGE_SESSIONS)
            listings, after = listings + page["sessions"], page["next"]
            if not page["sessions"]:
                break
    if as_json:
        terminal.show_json({"sessions": listings})
    elif listings:
        terminal.show(terminal.sessions_table(listings))
    else:
        print("No session matches." if prefix or tag else "There are no sessions yet. `thetahat feed` creates one.")
