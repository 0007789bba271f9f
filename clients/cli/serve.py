"""`thetahat serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

DataDir = Annotated[Path | None, Option(help="The server's folder. [default: the user's data folder]", metavar="DIR")]


def serve(
    host: Annotated[str | None, Option(help="Any address but loopback needs tokens. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="0 picks a free one. [default: 8000]")] = None,
    data_dir: DataDir = None,
    token: Annotated[str | None, Option(help="An admin token. Better set as THETAHAT_TOKEN.")] = None,
    require_token: Annotated[bool | None, Option("--require-token", help="Need tokens on loopback too.")] = None,
    allowed_hosts: Annotated[
        list[str] | None, Option("--allowed-host", help="A name under which a proxy passes requests on. Repeats.")
    ] = None,
    allowed_origins: Annotated[
        list[str] | None, Option("--allowed-origin", help="Another site whose pages may use the server. Repeats.")
    ] = None,
    ssl_certfile: Annotated[Path | None, Option(help="Serve TLS with this certificate.")] = None,
    ssl_keyfile: Annotated[Path | None, Option(help="The certificate's key.")] = None,
    max_sessions: Annotated[int | None, Option(help="[default: 100000]")] = None,
    max_sockets: Annotated[int | None, Option(help="[default: 10000]")] = None,
    max_memory_mb: Annotated[int | None, Option(help="For the sessions in use. [default: 4096]")] = None,
    snapshot_seconds: Annotated[float | None, Option(help="Time between snapshots. [default: 30]")] = None,
    idle_seconds: Annotated[float | None, Option(help="Until a session leaves memory. [default: 300]")] = None,
    log_level: Annotated[str | None, Option(help="debug, info, warning or error. [default: info]")] = None,
) -> None:
    """Run the server. Every option is also a variable, such as THETAHAT_DATA_DIR."""
    given = {name: value for name, value in locals().items() if value not in (None, [])}

    from thetahat.service.settings import Settings

    settings = Settings(**given)

    from thetahat.service import server

    server.serve(settings)


def data_folder(given: Path | None) -> Path:
    from thetahat.service.settings import Settings

    return given or Settings(token=None).data_dir
