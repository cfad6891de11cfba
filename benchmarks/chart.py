"""The CPU speed-ups as one bar chart, in SVG."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from .measure import Row, number

_LEFT, _WIDTH, _PITCH, _TOP = 190, 460, 30, 56


def chart(rows: Sequence[Row], rival: str) -> str:
    bars = [row for row in rows if row.name.startswith(("Decode", "Pipe")) or ", CPU" in row.name]
    bars = [row for row in bars if row.at_least]
    scale = _WIDTH / max((max(row.value, row.at_least or 0) for row in bars), default=1)
    height = _TOP + _PITCH * len(bars) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" width="720" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-size="15" font-weight="bold">'
        f"CPU speed-up over {escape(rival)}</text>",
        '<text x="12" y="40" fill="#555">Black marks are targets. Orange bars miss theirs.</text>',
    ]
    for position, row in enumerate(bars):
        y, end = _TOP + _PITCH * position, _LEFT + row.value * scale
        target = _LEFT + (row.at_least or 0) * scale
        label = escape(row.name.partition(", CPU")[0])
        colour = "#e69f00" if row.missed else "#0072b2"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{end - _LEFT:.0f}" height="20" fill="{colour}"/>',
            f'<path d="M{target:.0f} {y - 2}v24" stroke="black" stroke-width="2"/>',
            f'<text x="{max(end, target) + 6:.0f}" y="{y + 15}">{number(row.value)}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
