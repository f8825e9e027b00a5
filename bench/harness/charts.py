"""Bar and line charts as SVG."""

import html
import math
from collections.abc import Mapping, Sequence

from harness.numbers import Spread, figure
from harness.processes import printable

WIDTH, LETTER_WIDTH = 720, 7
OURS, THEIRS, GRID = "#0072b2", "#999999", "#dddddd"
SERIES = [OURS, "#e69f00", "#666666", "#009e73"]


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f"<text {place} {style}>{html.escape(printable(words))}</text>"


def line(points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def document(title: str, height: int, parts: Sequence[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">'
    )
    paper = f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
    heading = text(16, 26, title, style='font-size="15" font-weight="bold"')
    return "\n".join([opening, paper, heading, *parts, "</svg>\n"])


def bars(title: str, values: Mapping[str, Spread]) -> str:
    """Medians, with a line over each range."""
    left = 30 + LETTER_WIDTH * max(map(len, values))
    scale = (WIDTH - left - 70) / (max(value["high"] for value in values.values()) or 1)
    parts = []
    for row, (name, value) in enumerate(values.items()):
        y, colour = 58 + 28 * row, OURS if name.startswith("mtrain") else THEIRS
        low, high = left + scale * value["low"], left + scale * value["high"]
        size = f'width="{scale * value["median"]:.1f}" height="20"'
        parts += [
            text(left - 8, y + 4, name, "end"),
            f'<rect x="{left}" y="{y - 10}" {size} fill="{colour}"/>',
            line([(low, y), (high, y)], "black", 1.5),
            text(high + 6, y + 4, figure(value["median"])),
        ]
    return document(title, 56 + 28 * len(values), parts)


def ticks(largest: float) -> list[float]:
    """Round numbers from zero to at least `largest`."""
    power = 10.0 ** math.floor(math.log10((largest or 1) / 5))
    step = next(power * m for m in (1, 2, 5, 10, 20) if 5 * power * m >= largest)
    return [step * index for index in range(max(math.ceil(largest / step), 1) + 1)]


def lines(title: str, x_name: str, series: Mapping[str, Mapping[float, float]]) -> str:
    """Both axes start at zero, so that proportion shows as a straight line through the corner."""
    left, right, top, bottom = 70, WIDTH - 200, 50, 320
    xs = sorted({x for points in series.values() for x in points})
    ys = ticks(max(y for points in series.values() for y in points.values()))

    def place(x: float, y: float) -> tuple[float, float]:
        return left + (right - left) * x / xs[-1], bottom - (bottom - top) * y / ys[-1]

    parts = [text((left + right) / 2, bottom + 42, x_name, "middle")]
    parts += [text(place(x, 0)[0], bottom + 20, f"{x:g}", "middle") for x in xs]
    for y in ys:
        parts.append(line([place(0, y), place(xs[-1], y)], GRID))
        parts.append(text(left - 8, place(0, y)[1] + 4, f"{y:,g}", "end"))
    for index, (name, points) in enumerate(series.items()):
        colour, key = SERIES[index % len(SERIES)], (right + 30, top + 22 * index)
        places = [place(x, y) for x, y in sorted(points.items())]
        parts += [line(places, colour, 2), text(key[0] + 12, key[1] + 4, name)]
        for x, y in [*places, key]:
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colour}"/>')
    return document(title, bottom + 56, parts)
