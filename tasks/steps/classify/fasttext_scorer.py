"""Scores texts with a fastText classifier. Only workers import this."""

import math
from collections.abc import Callable, Sequence

import fasttext
import numpy as np

from ...models.loading import loading
from ...scan.scores import NO_SCORE, SCORE
from .classifier import Scored, well_formed
from .fasttext_file import LONGEST_TEXT, FastTextModel


class FastTextScorer:
    def __init__(self, model: FastTextModel) -> None:
        self._label = model.label
        with loading("classify", "fastText", model.name):
            self._predict = fasttext.load_model(model.name).predict

    def score(self, texts: Sequence[str], share: float, progress: Callable[[int], None]) -> Scored:
        scores = np.fromiter(map(self._score, texts), SCORE, len(texts))
        return Scored(scores, [len(text) > LONGEST_TEXT for text in texts])

    def _score(self, text: str) -> float:
        line = " ".join(well_formed(text[:LONGEST_TEXT]).strip().splitlines())
        try:
            labels, probabilities = self._predict(line, -1, 0.0, "replace")
        except RuntimeError as error:
            if "NaN" in str(error):
                return math.nan
            raise
        if self._label in labels:
            return float(probabilities[labels.index(self._label)])
        # Hierarchical softmax leaves out the labels below 0.00001. No label at all means no known word.
        return 0.0 if labels else NO_SCORE
