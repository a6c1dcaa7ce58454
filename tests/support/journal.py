"""Reading a server's logs, and writing them as a server would."""

import json

SOURCE = {"version": 1, "user_id": "user_id", "item_id": "item_id", "features": ["price"]}


def records(folder, stream):
    """Every whole line."""
    files = sorted(folder.glob(f"{stream}-*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().split(b"\n")[:-1]]


def answer(request_id, time, ids, *, user="u1", score=0.5, source=None, **layers):
    return {
        "format": 1,
        "time": time,
        "request_id": request_id,
        "source": SOURCE | (source or {}),
        "ids": ids,
        "scores": [score] * len(ids),
        "user": {},
        "items": [],
        "context": {"user_id": user},
        "candidates": [],
    } | layers


def reaction(request_id, time, item, label=1):
    return {"format": 1, "time": time, "request_id": request_id, "id": item, "label": label}


def write(folder, answers=(), reactions=(), name="a"):
    folder.mkdir(parents=True, exist_ok=True)
    for stream, lines in (("impressions", answers), ("feedback", reactions)):
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        (folder / f"{stream}-{name}.jsonl").write_text(text)
    return folder
