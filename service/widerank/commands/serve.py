from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from widerank.commands import new_app

app = new_app()


@app.command()
def serve(
    context: typer.Context,
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODELS", help="A model repository, or NAME=REPOSITORY for each."),
    ] = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000.")] = None,
    grpc_port: Annotated[int | None, Option(help="Also serve gRPC. Default: off.")] = None,
    path_prefix: Annotated[
        str | None, Option(metavar="/PATH", help="Also serve under it, for a proxy that keeps it.")
    ] = None,
    keys_file: Annotated[
        Path | None, Option(metavar="FILE", help="Named API keys, with their permissions.")
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="A PEM certificate chain, to serve over TLS.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key.")] = None,
    workers: Annotated[int | None, Option(help="Processes. Default: one per core.")] = None,
    threads: Annotated[int | None, Option(help="To score one request. Default: 2.")] = None,
    budget_ms: Annotated[float | None, Option(help="For requests with none. Default: 50.")] = None,
    provider: Annotated[Literal["cpu", "cuda"] | None, Option(help="Default: cpu.")] = None,
    precision: Annotated[
        Literal["auto", "fp32"] | None, Option(help="Default: auto, as the version chose.")
    ] = None,
    item_cache_mb: Annotated[
        int | None, Option(help="Memory for precomputed items. Default: 2048.")
    ] = None,
    redis_url: Annotated[
        str | None, Option(metavar="URL", help="A Redis server or cluster, for live features.")
    ] = None,
    redis_prefix: Annotated[
        str | None, Option(help="Keeps deployments on one Redis apart. Default: widerank.")
    ] = None,
    user_cache_mb: Annotated[
        int | None, Option(help="Per worker, for users read from Redis. Default: 64.")
    ] = None,
    collect: Annotated[
        str | None, Option(metavar="NAME,NAME", help="Features to accept that no model has yet.")
    ] = None,
    log_dir: Annotated[
        Path | None, Option(help="Log impressions, with users' data, and feedback. Default: off.")
    ] = None,
    mirror_dir: Annotated[
        Path | None, Option(help="Keeps copies of a bucket's versions. Default: temporary.")
    ] = None,
    drift: Annotated[bool | None, Option(help="Measure features' drift. Default: on.")] = None,
    max_candidates: Annotated[int | None, Option(help="Default: 10000.")] = None,
    max_body_mb: Annotated[int | None, Option(help="Default: 16.")] = None,
    read_timeout_s: Annotated[float | None, Option(help="To send a request. Default: 10.")] = None,
    keep_alive_s: Annotated[int | None, Option(help="For idle connections. Default: 620.")] = None,
    drain_s: Annotated[int | None, Option(help="Serving on after SIGTERM. Default: 1.")] = None,
    access_log: Annotated[bool | None, Option(help="A log line per request. Default: on.")] = None,
) -> None:
    """Serve one model or several over HTTP, and over gRPC if asked.

    Each option is also a variable, such as WIDERANK_BUDGET_MS. Set WIDERANK_API_KEY to require
    a bearer token.
    """
    from widerank.serving.mirrors import start_mirrors
    from widerank.serving.settings import Settings
    from widerank.transports.http.server import run as server

    settings = Settings.of(**context.params | {"models": models or None})
    start_mirrors(settings)
    server.serve(settings)
