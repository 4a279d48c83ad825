"""The geometry of the report's histograms, which the template draws as SVG."""

import math
from collections.abc import Sequence

from ...tasks.report.totals import LENGTH_BINS, SCORE_BINS

_LEFT, _TOP, _WIDTH, _HEIGHT = 56, 8, 420, 130  # the plot area, inside the template's viewBox
_LABEL_WIDTH = 52

Box = tuple[str, str, float, float, float, float]  # series, tooltip, x, y, width, height
Label = tuple[str, float, int, str]  # text, x, y, anchor


def _abbreviate(number: float) -> str:
    scale, unit = next((s, u) for s, u in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")) if number >= s)
    decimals = 1 if unit and number < 10 * scale else 0
    return f"{number / scale:.{decimals}f}{unit}"


LENGTH_EDGES = [_abbreviate(2 ** (n / 2)) for n in range(LENGTH_BINS + 1)]
SCORE_EDGES = [f"{n / SCORE_BINS:.2f}" for n in range(SCORE_BINS + 1)]


def histogram(edges: Sequence[str], **series: Sequence[int]) -> tuple[list[Box], list[Label]]:
    """Stack the series in columns, trimming empty ones at both ends. Column n spans edges n to n + 1."""
    totals = [sum(counts) for counts in zip(*series.values(), strict=True)]
    used = [n for n, total in enumerate(totals) if total]
    columns, bottom, boxes = range(used[0], used[-1] + 1), _TOP + _HEIGHT, []
    step, tallest = _WIDTH / len(columns), max(totals)
    for n in used:
        x, y = _LEFT + (n - columns.start) * step, float(bottom)
        for name, counts in series.items():
            if counts[n]:
                height = max(1, _HEIGHT * counts[n] / tallest)
                y -= height
                boxes.append((name, f"{edges[n]} to {edges[n + 1]}: {counts[n]:,}", x, y, step - 1, height))
    ticks = range(columns.start, columns.stop + 1, math.ceil(_LABEL_WIDTH / step))
    labels = [(edges[n], _LEFT + (n - columns.start) * step, bottom + 16, "middle") for n in ticks]
    return boxes, [*labels, (f"{tallest:,}", _LEFT - 6, _TOP + 8, "end"), ("0", _LEFT - 6, bottom, "end")]
