"""BART's denoising objective."""

import copy
from typing import Self

import numpy as np

from .dataset import Dataset, whole_number
from .permutation import keys
from .tokens import Tokens, Windows


class Denoising(Dataset[dict[str, np.ndarray]]):
    """Item i is `{"source": noised ids, "target": clean ids}`. The noise depends only on seed, epoch and i.

    Noise is applied in the order of the ratios below. Special tokens are never masked, deleted or made up.
    """

    def __init__(
        self,
        windows: Windows | Tokens,
        mask_id: int,
        seed: int = 0,
        *,
        permute_ratio: float = 1.0,
        mask_ratio: float = 0.3,
        span_length: float = 3.5,
        random_ratio: float = 0.1,
        delete_ratio: float = 0.0,
        insert_ratio: float = 0.0,
        rotate_ratio: float = 0.0,
    ) -> None:
        if not isinstance(windows, Windows | Tokens):
            raise TypeError(f"Denoising takes Windows or Tokens, not a {type(windows).__name__}")
        self._ratios = {
            "permute": permute_ratio,
            "mask": mask_ratio,
            "random": random_ratio,
            "delete": delete_ratio,
            "insert": insert_ratio,
            "rotate": rotate_ratio,
        }
        for name, ratio in self._ratios.items():
            if not 0 <= ratio <= 1:
                raise ValueError(f"{name}_ratio must be from 0 to 1, not {ratio!r}")
        if not 0.1 <= span_length <= 1e6:
            raise ValueError(f"span_length must be from 0.1 to 1,000,000, not {span_length!r}")
        self.tokenizer, self.epoch = windows.tokenizer, 0
        self._windows, self._span_length = windows, span_length
        self._mask_id, self._seed = whole_number("mask_id", mask_id, 0), whole_number("seed", seed, 0)
        self._special = np.union1d(self.tokenizer.special_ids, [self._mask_id])
        self._sentence_ends = np.union1d(self.tokenizer.sentence_end_ids, [self.tokenizer.eos_id])

    def __len__(self) -> int:
        return len(self._windows)

    def at_epoch(self, epoch: int) -> Self:
        """The same items with another epoch's noise. `Mixture` calls this automatically."""
        other = copy.copy(self)
        other.epoch = whole_number("epoch", epoch, 0)
        return other

    def _read(self, indices: np.ndarray) -> list[dict[str, np.ndarray]]:
        items = []
        for index, target in zip(indices.tolist(), self._windows._read(indices), strict=True):
            rng = np.random.default_rng(int(keys(self._seed, self.epoch, index)[0]))
            items.append({"source": self._noise(target, rng), "target": target})
        return items

    def _noise(self, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # A leading BOS and a trailing EOS stay where they are.
        eos = self.tokenizer.eos_id
        stop = len(target) - 1 if target[-1] == eos else len(target)
        has_bos = stop > 0 and target[0] != eos and _is_in(target[:1], self._special)[0]
        start = 1 if has_bos else 0
        ids = target[start:stop]
        for name, noise in (
            ("permute", self._permute),
            ("mask", self._infill),
            ("delete", self._delete),
            ("insert", self._insert),
            ("rotate", self._rotate),
        ):
            if self._ratios[name] and len(ids):
                ids = noise(ids, self._ratios[name], rng)
        return np.concatenate([target[:start], ids, target[stop:]])

    def _permute(self, ids: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
        """Shuffle `ratio` of the sentences among their places."""
        ends = _is_in(ids, self._sentence_ends)
        opens = ends[:-1] & (~ends[1:] | (ids[:-1] == self.tokenizer.eos_id))
        sentence = np.concatenate([[0], np.cumsum(opens)])
        places = np.arange(sentence[-1] + 1)
        moved = rng.choice(places, _random_round(len(places), ratio, rng), replace=False)
        places[np.sort(moved)] = moved
        return ids[np.argsort(places[sentence], kind="stable")]

    def _infill(self, ids: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
        """Replace disjoint spans, `ratio` of the ordinary ids in all, by a mask each. A span may be empty."""
        ordinary = np.flatnonzero(~_is_in(ids, self._special))
        if not (masked := _random_round(len(ordinary), ratio, rng)):
            return ids
        lengths = np.empty(0, np.int64)
        while lengths.sum() < masked:
            lengths = np.append(lengths, rng.poisson(self._span_length, int(masked / self._span_length) + 8))
        lengths = lengths[: np.searchsorted(np.cumsum(lengths), masked) + 1]
        lengths[-1] -= lengths.sum() - masked
        rng.shuffle(lengths)
        # Each span goes in a gap between the remaining ids. Spans share a gap only if there are too few.
        gaps = len(ordinary) - masked + 1
        stay_before = np.sort(rng.choice(gaps, len(lengths), replace=len(lengths) > gaps))
        gone = ordinary[np.repeat(stay_before, lengths) + np.arange(masked)]
        starts = np.append(ordinary, len(ids))[stay_before + np.cumsum(lengths) - lengths]
        places = starts - np.searchsorted(gone, starts)
        return np.insert(np.delete(ids, gone), places, self._masks(len(places), rng))

    def _delete(self, ids: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
        ordinary = np.flatnonzero(~_is_in(ids, self._special))
        return np.delete(ids, rng.choice(ordinary, _random_round(len(ordinary), ratio, rng), replace=False))

    def _insert(self, ids: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
        count = _random_round(len(ids), ratio, rng)
        return np.insert(ids, rng.integers(0, len(ids) + 1, count), self._masks(count, rng))

    def _rotate(self, ids: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
        return np.roll(ids, rng.integers(len(ids))) if rng.random() < ratio else ids

    def _masks(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` mask ids, with `random_ratio` of them replaced by random ordinary ids."""
        special = self._special[self._special < self.tokenizer.vocab_size]
        ranks = rng.integers(max(1, self.tokenizer.vocab_size - len(special)), size=count)
        # The nth ordinary id is n plus the number of special ids below it.
        random = ranks + np.searchsorted(special - np.arange(len(special)), ranks, "right")
        return np.where(rng.random(count) < self._ratios["random"], random, self._mask_id)


def _is_in(ids: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    return ascending.take(np.searchsorted(ascending, ids), mode="clip") == ids


def _random_round(count: int, ratio: float, rng: np.random.Generator) -> int:
    """`count * ratio`, rounded up or down at random, so that short items get noise too."""
    return min(count, int(count * ratio + rng.random()))
