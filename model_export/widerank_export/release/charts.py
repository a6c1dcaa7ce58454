"""Line charts as inline SVG, so that a report needs no script and no other file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 440, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 426, 30, 226
_TICKS = 5


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    style: str
    """A class in the report's style sheet."""


class _Axis:
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = min(values), max(values)
        rough = (high - low if high - low > 1e-6 else abs(high) or 1) / _TICKS
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        self.ticks = [step * i for i in range(first, max(math.ceil(high / step), first + 1) + 1)]
        self._start = start
        self._scale = (end - start) / (self.ticks[-1] - self.ticks[0])

    def __call__(self, value: float) -> str:
        return f"{self._start + (value - self.ticks[0]) * self._scale:.1f}"


def line_chart(series: Sequence[Series], x_title: str, y_title: str) -> str:
    """Nothing, if no series has a point."""
    series = [line for line in series if line.points]
    if not series:
        return ""
    xs, ys = zip(*(point for line in series for point in line.points), strict=True)
    x, y = _Axis(xs, _LEFT, _RIGHT), _Axis(ys, _BOTTOM, _TOP)
    parts = [
        f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y(tick)}" y2="{y(tick)}"/>'
        f'<text x="{_LEFT - 6}" y="{y(tick)}" dy="4" text-anchor="end">{tick:.6g}</text>'
        for tick in y.ticks
    ]
    parts += [
        f'<text x="{x(tick)}" y="{_BOTTOM + 17}" text-anchor="middle">{tick:.6g}</text>'
        for tick in x.ticks
    ]
    for place, line in enumerate(series):
        path = " ".join(f"{x(a)},{y(b)}" for a, b in line.points)
        dots = "".join(
            f'<circle cx="{x(a)}" cy="{y(b)}" r="2.5"><title>{a:.4g}, {b:.4g}</title></circle>'
            for a, b in line.points
        )
        key = f'<text x="{_LEFT + 110 * place}" y="14">● {escape(line.name)}</text>'
        parts.append(f'<g class="{line.style}"><polyline points="{path}"/>{dots}{key}</g>')
    x_title, y_title = escape(x_title), escape(y_title)
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{y_title} by {x_title}">'
        f"{''.join(parts)}"
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">{x_title}</text>'
        f'<text transform="translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)" '
        f'text-anchor="middle">{y_title}</text></svg>'
    )
