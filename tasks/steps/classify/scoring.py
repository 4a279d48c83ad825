"""The `classify-score` stage: a score for each record that earlier steps kept."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....infra.errors import InputError
from ....infra.shards import Job, Json, cache_key
from ....infra.storage.arrays import Column
from ...models.loading import importing
from ...models.stage import batch_share, model_stage, record_ranges, rows_for, stored_rows
from ...scan.corpus import Corpus
from ...scan.decisions import hash_rows
from ...scan.scores import NO_SCORE, NOT_SEEN, SCORE
from ...step import RunContext, Tally
from .classifier import Scorer
from .fasttext_file import FastTextModel
from .transformer_files import TransformerModel

# Raise this when the same text and model would give another score.
_VERSION = 1
_FILE = "scores"
_SCORED = np.dtype([("score", SCORE), ("shortened", "?")])


@dataclass
class ScoredSpan:
    first_row: int
    hash: int = 0  # A sum over the scores, so that a source's hash does not depend on how shards divided it.
    shortened: int = 0  # The texts of which the model saw only a part.
    unread: int = 0  # The texts in which the model found nothing to read.


def score_corpus(
    corpus: Corpus, model: FastTextModel | TransformerModel, context: RunContext
) -> tuple[Column, np.ndarray, Tally]:
    """The scores of all records, a hash of them for each source, and the counts of `ScoredSpan`."""
    revision = model.revision()
    label = model.label if isinstance(model, FastTextModel) else model.output
    settings: list[Json] = [_VERSION, revision, label]
    work = functools.partial(_score, corpus, model, revision, cache_key(settings))
    is_transformer = isinstance(model, TransformerModel)
    results = context.run(model_stage("classify-score", corpus, settings, work, ScoredSpan, is_transformer))
    hashes, counts = np.zeros(len(corpus.sources), np.uint64), Counter[str]()
    for result in results:
        np.add.at(hashes, corpus.source_index(result.span), np.uint64(result.value.hash))
        counts.update(shortened=result.value.shortened, unread=result.value.unread)
    return stored_rows(results, _FILE, SCORE), hashes, counts


_loaded: dict[tuple[object, ...], Scorer] = {}


def scorer_of(model: FastTextModel | TransformerModel, revision: str, device: str) -> Scorer:
    """A worker loads the model once, for all its tasks. It frees the previous model first."""
    if (key := (model, revision, device)) not in _loaded:
        _loaded.clear()
        if isinstance(model, FastTextModel):
            from .fasttext_scorer import FastTextScorer

            _loaded[key] = FastTextScorer(model)
        else:
            with importing("classify"):
                from .transformer_scorer import TransformerScorer

            _loaded[key] = TransformerScorer(model, device)
    return _loaded[key]


def _score(
    corpus: Corpus, model: FastTextModel | TransformerModel, revision: str, key: str, job: Job
) -> list[ScoredSpan]:
    scorer, values = scorer_of(model, revision, job.device), []

    def score(texts: Sequence[str]) -> np.ndarray:
        rows = np.empty(len(texts), _SCORED)
        rows["score"], rows["shortened"] = scorer.score(texts, batch_share(job), job.progress)
        return rows

    with job.create(_FILE) as sink:
        for span in job.spans:
            value = ScoredSpan(first_row=sink.size // SCORE.itemsize)
            values.append(value)
            first = corpus.bounds[corpus.source_index(span)]
            for start, stop in record_ranges(corpus, job, span):
                scores, kept = np.full(stop - start, NOT_SEEN, SCORE), corpus.kept(start, stop)
                kept = kept[~corpus.must_stay(kept)]
                for records in corpus.read(job, kept, only_text=True):
                    found = rows_for([record.text for record in records], score, key, job)
                    scores[[record.index - start for record in records]] = found["score"]
                    value.shortened += int(found["shortened"].sum())
                _refuse_nan(corpus, model.name, kept[np.isnan(scores[kept - start])])
                value.unread += int(np.count_nonzero(scores == NO_SCORE))
                hashes = hash_rows(kept - first, scores[kept - start].view(np.uint32))
                value.hash = (value.hash + int(hashes.sum())) % (1 << 64)
                sink.write(scores)
    return values


def _refuse_nan(corpus: Corpus, model: str, records: np.ndarray) -> None:
    if len(records):
        (place,) = corpus.identify(records[:1], corpus.rows.take(records[:1])).to_pylist()
        raise InputError(
            f"classify.model: {model} gives NaN or infinity for record {place['record']:,} of "
            f"{place['source']}, so nothing was published. Its weights are probably damaged."
        )
