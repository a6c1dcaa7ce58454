"""How long `widerank forget` takes with a million users and a large log."""

import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import polars as pl
import typer

from loadtest import WORK
from loadtest.benchmarks.fleet_rig import Redis
from loadtest.harness import options
from loadtest.harness.processes import WIDERANK, run
from loadtest.harness.results import Figures, Results
from widerank.features.spec import Side
from widerank.journal.files import Files
from widerank.journal.records import FORMAT, Reaction
from widerank.signals import event_log
from widerank.signals.subjects import id_keys
from widerank.store.connection import Connection
from widerank.store.events import RedisEvents
from widerank.store.shards import Shards

_FOLDER = WORK / "forget"
_ITEMS, _SHOWN = 2000, 20
_AT_ONCE = 1000
_FORGOTTEN = 1000


def _user(number: int) -> str:
    return f"user-{number:09d}"


def _trained(users: int) -> Path:
    """Every user has an embedding, counters and a history. It is kept for the next run."""
    if not (models := _FOLDER / f"trained-{users}").exists():
        draw, rows = np.random.default_rng(0), users + users // 4
        items = draw.integers(_ITEMS, size=rows)
        columns = {
            "timestamp": int(time.time()) - 86_400 - np.arange(rows)[::-1] // 10,
            "user_id": [_user(row % users) for row in range(rows)],
            "item_id": [f"app{item}" for item in items],
            "click": (draw.random(rows) < items / _ITEMS / 2).astype(np.int8),
        }
        pl.DataFrame(columns).write_parquet(log := _FOLDER / "log.parquet")
        (config := _FOLDER / "config.toml").write_text(
            '[data]\nlabel = "click"\nmin_count = 1\n'
            'add_signals = ["user_id", "user_id*item_id", "history"]\n[model]\nepochs = 1\n'
        )
        run([*WIDERANK, "train", log, "--config", config, "--out", models], _FOLDER / "train.log")
    return models


def _write_logs(folder: Path, users: int, answers: int) -> None:
    """Each answer has twenty items with stored values and signals, and one click."""
    impressions, feedback = Files(folder, "impressions"), Files(folder, "feedback")
    ids, encoder = [f"app{item}" for item in range(_SHOWN)], msgspec.json.Encoder()
    shared = {
        "source": {"version": 1, "user_id": "user_id", "item_id": "item_id", "features": []},
        "ids": ids,
        "scores": np.random.default_rng(0).random(_SHOWN).tolist(),
        "user": {"age": 33, "country": "FR"},
        "items": [{"category": "games", "price": 1.99}] * _SHOWN,
        "candidates": [{"signal:item_id": [0.25] * 8}] * _SHOWN,
    }
    for start in range(0, answers, _AT_ONCE):
        numbers = range(start, start + _AT_ONCE)
        lines = (
            {"format": FORMAT, "time": n, "request_id": f"{n:032x}"}
            | shared
            | {"context": {"user_id": _user(n % users)}}
            for n in numbers
        )
        impressions.append(encoder.encode_lines(lines))
        clicks = (Reaction(FORMAT, n + 1, f"{n:032x}", ids[0], 1) for n in numbers)
        feedback.append(encoder.encode_lines(clicks))
    impressions.close()
    feedback.close()


def _fill(connection: Connection, users: int, events: int) -> None:
    ids = list(map(_user, range(users)))
    Shards(connection, Side.USER).write(dict.fromkeys(ids, b'{"age":33,"country":"FR"}'))
    keys, log, draw = id_keys(ids), RedisEvents(connection, "ranker"), np.random.default_rng(0)
    for _ in range(events // _AT_ONCE):
        batch = np.zeros(_AT_ONCE, event_log.EVENT)
        batch["user"], batch["item"], batch["time"] = draw.choice(keys, _AT_ONCE), 1, time.time()
        log.append(event_log.Batch(event_log.FORMAT, time.time(), ("click",), batch.tobytes()))


def _gigabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9


def _timed(name: str, *place: object) -> Figures:
    for again in ("", ", again"):
        began = time.perf_counter()
        run([*WIDERANK, "forget", "--ids", _FOLDER / "ids.txt", *place], _FOLDER / f"{name}.log")
        yield f"{name}{again}: s", time.perf_counter() - began


def _models(users: int) -> Figures:
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, models := _FOLDER / "models", ignore_errors=True)
        yield "a version: GB", _gigabytes(shutil.copytree(_trained(users), models))
        yield from _timed("models", "--models", models)


def _logs(users: int, answers: int) -> Figures:
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, logs := _FOLDER / "logs", ignore_errors=True)
        _write_logs(logs, users, answers)
        yield "the logs: GB", _gigabytes(logs)
        yield from _timed("logs", "--log-dir", logs)


def _redis(users: int, events: int) -> Figures:
    with ExitStack() as stack:
        redis = Redis(stack)
        _fill(Connection(redis.url, 60), users, events)
        yield "Redis: GB", redis.client.info("memory")["used_memory"] / 1e9
        yield from _timed("Redis", "--redis-url", redis.url)


def main(
    users: Annotated[int, typer.Option(min=_FORGOTTEN)] = 1_000_000,
    answers: Annotated[int, typer.Option(min=_AT_ONCE, help="In the logs.")] = 1_000_000,
    events: Annotated[int, typer.Option(min=_AT_ONCE, help="In Redis.")] = 10_000_000,
    parts: Annotated[str, typer.Option(help="models, logs, redis.")] = "all",
    out: options.Out = options.RESULTS,
) -> None:
    """Forget a thousand users, who are spread over every file. The first run trains a model."""
    _FOLDER.mkdir(parents=True, exist_ok=True)
    (_FOLDER / "ids.txt").write_text("\n".join(map(_user, range(0, users, users // _FORGOTTEN))))
    measures = {
        "models": _models(users),
        "logs": _logs(users, answers),
        "redis": _redis(users, events),
    }
    results = Results(out, "forget")
    for name in options.chosen(parts, {name: name for name in measures}):
        results.figures(name, measures[name])
    results.show()


if __name__ == "__main__":
    typer.run(main)
