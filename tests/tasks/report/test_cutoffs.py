"""The table of cutoffs is exact for scores of any scale, however they were divided among nights."""

import numpy as np
import pytest

from shardwise.tasks.report.cutoffs import choose_cutoffs, count_scores


@pytest.mark.parametrize("seed", range(30))
def test_every_row_is_exact(seed):
    random = np.random.default_rng(seed)
    scores = random.normal(random.choice([0, 1, -3, 500]), 10.0 ** random.integers(-9, 9), 300)
    scores = np.concatenate([scores.round(random.integers(1, 12)), [np.nan, -np.inf]])
    bins, chosen = {}, float(scores[0])
    for night in np.array_split(scores, 1 + seed % 3):
        count_scores(bins, night)
    cutoffs = choose_cutoffs("score", bins, chosen, int(np.sum(scores < chosen)))
    assert cutoffs.scored == 301
    assert 1 <= len(cutoffs.rows) <= 20
    assert [row.kept for row in cutoffs.rows] == [np.sum(scores >= row.score) for row in cutoffs.rows]


def test_the_cutoffs_suit_the_scores():
    count_scores(bins := {}, np.linspace(0, 1, 1000) ** 20 * 5)
    rows = dict(choose_cutoffs("score", bins, None, 0).rows)
    assert {0.5, 1, 2.5, 3} < rows.keys()
    assert {10, 100, 250} < set(rows.values())


def test_records_without_a_score_reach_no_cut():
    count_scores(bins := {}, np.array([-np.inf]))
    assert choose_cutoffs("score", bins, None, 0).rows == []
