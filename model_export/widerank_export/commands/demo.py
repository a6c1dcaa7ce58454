import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from widerank.commands import new_app
from widerank_export.commands import collect_rarely
from widerank_export.formats.durations import DAY

app = new_app()

_EPOCHS = 5  # More gain little on this log, and somebody is waiting.
_REQUEST = {
    "context": {"user_id": "u17", "device": "phone", "hour": 20, "installed": ["app3", "app8"]},
    "candidates": [
        *("app1", "app42", "app137", "app256"),
        {"id": "brand-new", "category": "games", "price": 1.99},
    ],
    "top_k": 3,
}


@app.command()
def demo(
    port: Annotated[int, typer.Option(min=1, max=65535, help="For the server.")] = 8000,
    folder: Annotated[Path, typer.Option(help="For the log and the model.")] = Path(
        "widerank-demo"
    ),
    serve: Annotated[bool, typer.Option(help="--no-serve only trains.")] = True,
) -> None:
    """Train on a synthetic app-store log, serve it, and show a new app start to trend.

    A model that the folder has already is used again. The access log is off, unless
    WIDERANK_ACCESS_LOG is true.
    """
    from widerank.repository.manifest import read_manifest
    from widerank.repository.repository import Repository

    console, models = Console(markup=False, highlight=False, soft_wrap=True), folder / "models"
    repository = Repository(models)
    if repository.routing().live is None:
        collect_rarely()
        from widerank_export.dataset.synthetic import LABEL, app_store_log
        from widerank_export.release.run import train

        folder.mkdir(parents=True, exist_ok=True)
        log, rows = folder / "synthetic-clicks.csv", app_store_log(trends=0.1)
        # Make it yesterday's log, so that feedback carries on from it.
        days = int(time.time() - rows["timestamp"][0]) // DAY - 1
        rows.with_columns(rows["timestamp"] + days * DAY).write_csv(log)
        console.print(f"Wrote a synthetic app-store log to {log}; no user or app in it is real.")
        train([log], models, label=LABEL, model="wide-deep", epochs=_EPOCHS)
    if serve:
        console.print(
            f"\nOnce the server below has started, try:\n\n"
            f"curl -s http://127.0.0.1:{port}/v1/rank -H 'Content-Type: application/json' "
            f"-d '{json.dumps(_REQUEST)}'\n\n"
            f"or open http://127.0.0.1:{port}/console\n"
        )
        manifest = read_manifest(repository.folder(repository.live()))
        if manifest.signals:
            visitors = ["-m", f"{__package__}.demo_trend", str(port), manifest.created]
            subprocess.Popen([sys.executable, *visitors])
        # A line for each of the visitors' requests would bury what they print.
        os.environ.setdefault("WIDERANK_ACCESS_LOG", "false")
        # A new program, so that the server does not carry torch around.
        arguments = ["serve", str(models), "--port", str(port)]
        os.execv(sys.executable, [sys.executable, "-m", "widerank", *arguments])
