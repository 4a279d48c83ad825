"""How many records each cutoff on a step's scores would keep.

Scores may have any scale, so they are counted in bins of three significant digits. The cutoffs that are shown
are edges of those bins, which makes their counts exact.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

_SHARES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9)
_MOST_ROUND_CUTOFFS = 10

Bins = dict[int, int]  # Bin n counts the scores that reach exactly n of the edges.


class Cutoff(NamedTuple):
    score: float
    kept: int


class Cutoffs(NamedTuple):
    field: str
    scored: int
    chosen: float | None  # The run's own cutoff, which is among the rows.
    rows: list[Cutoff]


@functools.cache
def _edges() -> np.ndarray:
    positive = [float(f"{digits}e{power}") for power in range(-8, 5) for digits in range(100, 1000)]
    return np.concatenate([np.negative(positive[::-1]), [0], positive])


def count_scores(bins: Bins, scores: np.ndarray) -> None:
    """Add the scores to the bins. NaN stands for a record that the step did not see, and is not counted."""
    found, counts = np.unique(_edges().searchsorted(scores[~np.isnan(scores)], "right"), return_counts=True)
    for n, count in zip(found.tolist(), counts.tolist(), strict=True):
        bins[n] = bins.get(n, 0) + count


def choose_cutoffs(field: str, bins: Bins, chosen: float | None, removed: int) -> Cutoffs:
    """Round numbers across the scores' range, the highest cutoffs that keep usual shares, and `chosen`."""
    edges, counts = _edges(), np.zeros(len(_edges()) + 1, np.int64)
    counts[list(bins)] = list(bins.values())
    scored = int(counts.sum())
    kept = scored - np.cumsum(counts)[:-1]  # For each edge.
    places = {int(np.count_nonzero(kept >= share * scored)) - 1 for share in _SHARES} - {-1}
    if len(used := np.flatnonzero(counts[1:])):
        round_numbers = _round_numbers(edges[used[0]], edges[used[-1]])
        places.update(np.flatnonzero(np.isin(edges, round_numbers)).tolist())
    rows = {float(edges[n]): int(kept[n]) for n in places}
    if chosen is not None:
        rows[chosen] = scored - removed
    return Cutoffs(field, scored, chosen, [Cutoff(*row) for row in sorted(rows.items())])


def _round_numbers(low: float, high: float) -> list[float]:
    if low == high:
        return []
    power = math.floor(math.log10((high - low) / _MOST_ROUND_CUTOFFS))
    step = next(
        n * 10.0**power for n in (1, 2, 5, 10) if high - low <= _MOST_ROUND_CUTOFFS * n * 10.0**power * 1.01
    )
    return [round(n * step, -power) for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
