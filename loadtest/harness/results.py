"""A benchmark's results, as Markdown tables, JSON and a chart."""

import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import msgspec
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Figures = Iterator[tuple[str, float]]


class Results:
    """Files named `NAME.*` in a folder. They are rewritten whenever there is more to show, so an
    interrupted run keeps what it had measured."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._stem = folder / name
        self._tables: dict[str, str] = {}
        self._recorded: dict[str, object] = {"machine": _machine()}

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Add a table, or replace the one with this title."""
        lines = [header, ["---"] * len(header), *rows]
        text = "\n".join(f"| {' | '.join(map(shown, line))} |" for line in lines)
        self._tables[title] = f"### {title}\n\n{text}"
        self._stem.with_suffix(".md").write_text(self._markdown())

    def record(self, **figures: object) -> None:
        """Add or replace keys of the JSON file."""
        self._recorded |= figures
        encoded = msgspec.json.encode(self._recorded, enc_hook=float)
        self._stem.with_suffix(".json").write_bytes(msgspec.json.format(encoded))

    def figures(self, title: str, figures: Figures) -> None:
        """A table of named figures, which grows as they are measured."""
        named = {}
        for name, value in figures:
            named[name] = value
            self.table(title, ["", "measured"], named.items())
            self.record(**{title: named})

    @contextmanager
    def chart(self, title: str, panels: int) -> Iterator[list[Axes]]:
        """Panels to draw on, three to a row."""
        columns, rows = min(panels, 3), -(-panels // 3)
        figure = Figure((max(7, 4.4 * columns), 0.5 + 3.3 * rows), dpi=110, layout="constrained")
        figure.suptitle(title)
        axes = [figure.add_subplot(rows, columns, place + 1) for place in range(panels)]
        for panel in axes:
            panel.spines[["top", "right"]].set_visible(False)
        yield axes
        figure.savefig(self._stem.with_suffix(".png"))

    def show(self) -> None:
        print(f"\n{self._markdown()}\nWritten to {self._stem}.*", flush=True)

    def _markdown(self) -> str:
        return "\n\n".join([str(self._recorded["machine"]), *self._tables.values()]) + "\n"


def shown(value: object) -> str:
    """A float gets three significant digits, or all of its whole ones."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _machine() -> str:
    named = re.search(r"model name\s*: (.+)", info := Path("/proc/cpuinfo").read_text())
    cpu = named[1] if named else platform.machine()
    features = [flag for flag in ("avx2", "avx512_vnni", "avx_vnni", "avx512_bf16") if flag in info]
    return (
        f"{cpu} ({', '.join([f'{os.cpu_count()} cores', *features])}), "
        f"Python {platform.python_version()}, onnxruntime {version('onnxruntime')}"
    )
