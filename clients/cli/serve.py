"""`thetahat serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

DataDir = Annotated[Path | None, Option(help="The server's folder. [default: the user's data folder]", metavar="DIR")]
Nats = Annotated[list[str] | None, Option(help="The NATS servers of a cluster, in place of a folder.", metavar="URL,…")]
NatsName = Annotated[str | None, Option(help="Keeps clusters on the same servers apart. [default: thetahat]")]
NatsCredentials = Annotated[Path | None, Option(help="A .creds file. A password or a token goes in the URL.")]
NatsCa = Annotated[Path | None, Option(help="Use TLS with NATS, and trust this authority.")]
NatsCert = Annotated[Path | None, Option(help="A client certificate for NATS.")]
NatsKey = Annotated[Path | None, Option(help="That certificate's key.")]
NatsReplicas = Annotated[int | None, Option(help="For a new cluster. [default: 3, or 1 on a single NATS server]")]
Shards = Annotated[int | None, Option(help="For a new cluster: the most nodes that it can use. [default: 16]")]


def serve(
    host: Annotated[str | None, Option(help="Any address but loopback needs tokens. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="0 picks a free one. [default: 8000]")] = None,
    data_dir: DataDir = None,
    token: Annotated[str | None, Option(help="An admin token. Better set as THETAHAT_TOKEN.")] = None,
    require_token: Annotated[bool | None, Option("--require-token", help="Need tokens on loopback too.")] = None,
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allowed-host", envvar="THETAHAT_ALLOWED_HOST", help="A name that a proxy passes on. Repeats."),
    ] = None,
    allowed_origins: Annotated[
        list[str] | None,
        Option("--allowed-origin", envvar="THETAHAT_ALLOWED_ORIGIN", help="A site whose pages may use it. Repeats."),
    ] = None,
    ssl_certfile: Annotated[Path | None, Option(help="Serve TLS with this certificate.")] = None,
    ssl_keyfile: Annotated[Path | None, Option(help="The certificate's key.")] = None,
    max_sessions: Annotated[int | None, Option(help="[default: 100000]")] = None,
    max_sockets: Annotated[int | None, Option(help="[default: 10000]")] = None,
    max_memory_mb: Annotated[int | None, Option(help="For the sessions in use. [default: 4096]")] = None,
    snapshot_seconds: Annotated[float | None, Option(help="Time between snapshots. [default: 30]")] = None,
    idle_seconds: Annotated[float | None, Option(help="Until a session leaves memory. [default: 300]")] = None,
    log_level: Annotated[str | None, Option(help="debug, info, warning or error. [default: info]")] = None,
    keep_samples_gb: Annotated[
        float | None, Option(help="The room for kept samples; 0 for none. [default: 10]")
    ] = None,
    max_gauges: Annotated[int | None, Option(help="The most parameters in /metrics. [default: 3000]")] = None,
    webhook: Annotated[list[str] | None, Option(help="Post alerts and changes here. Repeats.", metavar="URL")] = None,
    webhook_secret: Annotated[
        str | None, Option(help="Signs them. Better set as THETAHAT_WEBHOOK_SECRET. [default: made in --data-dir]")
    ] = None,
    nats: Nats = None,
    nats_name: NatsName = None,
    nats_credentials: NatsCredentials = None,
    nats_ca: NatsCa = None,
    nats_cert: NatsCert = None,
    nats_key: NatsKey = None,
    nats_replicas: NatsReplicas = None,
    shards: Shards = None,
    lease_seconds: Annotated[float | None, Option(help="Until a silent node loses its shards. [default: 4]")] = None,
    workers: Annotated[int | None, Option(help="With --nats: nodes to run behind this port. [default: 1]")] = None,
) -> None:
    """Run the server. Every option is also a variable, such as THETAHAT_DATA_DIR."""
    given = {name: value for name, value in locals().items() if value not in (None, [])}

    from thetahat.service.settings import Settings

    settings = Settings(**given)

    if settings.workers > 1:
        from thetahat.kernels import compile_kernels
        from thetahat.service.workers import supervise

        compile_kernels(progress=print)  # once, rather than in every worker
        supervise(settings)
    else:
        from thetahat.service import server

        server.serve(settings)


def data_folder(given: Path | None) -> Path:
    from thetahat.service.settings import Settings

    return given or Settings(token=None).data_dir
