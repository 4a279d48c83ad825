"""Scores texts with a transformers sequence classifier. Only workers import this.

The last bits of a score depend on the shape of its batch, and can decide a record near `min_score`.
So on a CPU the shape depends only on the text itself: a batch has texts of one length, without padding, and
always the same number of rows. That costs little, since one core gains next to nothing from large batches.
A GPU does, and gets padded batches that are as large as its memory allows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from ....infra.errors import InputError
from ...models.batches import PROBE_TEXTS, batch_tokens, padded_batches
from ...models.loading import loading
from ...scan.scores import NO_SCORE, SCORE
from .classifier import Scored, Scorer, well_formed
from .transformer_files import TransformerModel, token_limit

_CPU_BATCH_TOKENS = 160  # More would be little quicker, and leave more rows to be filled with copies.
# A long text is first cut to this many characters for each token that is wanted, which is enough for prose.
_CHARACTERS_PER_TOKEN = 8
_MOST_CHARACTERS = 1 << 18  # The cut grows up to this, for a text with very long tokens or much white space.
# Cutting a word can change its tokens, so the cut lies this far beyond the model's limit.
_SPARE_TOKENS = 128

Inputs = dict[str, list[int]]  # The token ids of one text, with its masks.


class TransformerScorer:
    def __init__(self, model: TransformerModel, device: str) -> None:
        self._output, self._function, self._device = model.output, model.function, device
        self._tokenizer, self._model = _load(model, device)
        self._limit = token_limit(self._tokenizer.model_max_length, _positions(self._model))
        config, padding = self._model.config, self._tokenizer.pad_token_id
        # A decoder finds the end of a text by the padding id of its configuration.
        stated = getattr(config, "pad_token_id", None)
        self._can_pad = padding is not None and padding == stated and self._tokenizer.padding_side == "right"
        if stated is None:
            config.pad_token_id = -1  # Without one, a decoder refuses even a batch that has no padding.
        config.use_cache = False

    def score(self, texts: Sequence[str], share: float, progress: Callable[[int], None]) -> Scored:
        encoded, shortened = self._tokenize(texts)
        scores = np.full(len(texts), NO_SCORE, SCORE)
        for group in self._groups(encoded):
            for batch in self._batches([len(encoded[n]["input_ids"]) for n in group], share):
                rows = [group[n] for n in batch]
                scores[rows] = self._run([encoded[n] for n in rows])
                progress(0)
        return Scored(scores, shortened)

    def _groups(self, encoded: Sequence[Inputs]) -> list[list[int]]:
        """The positions of the texts that have tokens, in groups that may share a batch.

        BART and T5 need equally many end markers in each row, and a page may spell one, as in `</s>`.
        """
        config, groups = self._model.config, defaultdict(list)
        marker = config.eos_token_id if getattr(config, "is_encoder_decoder", False) else None
        for n, inputs in enumerate(encoded):
            if ids := inputs["input_ids"]:
                groups[0 if marker is None else ids.count(marker)].append(n)
        return list(groups.values())

    def _tokenize(self, texts: Sequence[str]) -> tuple[list[Inputs], list[bool]]:
        """The model's inputs for each text, and whether the text had to be shortened to fit them."""
        encoded, shortened = [], []
        for text in texts:
            size = (self._limit + _SPARE_TOKENS) * _CHARACTERS_PER_TOKEN
            while True:
                part = well_formed(
                    text[:size] if self._tokenizer.truncation_side == "right" else text[-size:]
                )
                inputs = self._tokenizer(part, verbose=False)
                tokens = len(inputs["input_ids"])
                if size >= min(len(text), _MOST_CHARACTERS) or tokens >= self._limit + _SPARE_TOKENS:
                    break
                size *= 2
            if tokens > self._limit:
                inputs = self._tokenizer(part, truncation=True, max_length=self._limit)
            shortened.append(tokens > self._limit or size < len(text))
            encoded.append(dict(inputs))
        return encoded, shortened

    def _batches(self, lengths: Sequence[int], share: float) -> Iterator[list[int]]:
        if self._device == "cpu":
            for batch in _equal_batches(lengths, _cpu_rows):
                missing = _cpu_rows(lengths[batch[0]]) - len(batch)
                yield batch + [batch[-1]] * missing  # Copies of the last text keep the shape fixed.
            return
        tokens = int(batch_tokens(self._device, getattr(self._model.config, "hidden_size", 1024)) * share)
        if self._can_pad:
            yield from padded_batches(lengths, tokens)
        else:
            yield from _equal_batches(lengths, lambda length: max(1, tokens // length))

    def _run(self, batch: Sequence[Inputs]) -> np.ndarray:
        width, inputs = max(len(row["input_ids"]) for row in batch), {}
        for name in batch[0]:
            padding = [self._tokenizer.pad_token_id if name == "input_ids" else 0]
            rows = np.array([row[name] + padding * (width - len(row[name])) for row in batch], np.int64)
            inputs[name] = torch.from_numpy(rows).to(self._model.device)
        with torch.inference_mode():
            logits = self._model(**inputs).logits.cpu().double()
        if self._function != "none":
            logits = logits.softmax(-1) if self._function == "softmax" else logits.sigmoid()
        return logits[:, self._output].nan_to_num(np.nan, np.nan, np.nan).numpy()


def _equal_batches(lengths: Sequence[int], rows: Callable[[int], int]) -> Iterator[list[int]]:
    """Like `padded_batches`, but each has texts of one length. `rows` says how many of them at most."""
    by_length = defaultdict(list)
    for n, length in enumerate(lengths):
        by_length[length].append(n)
    for length, group in by_length.items():
        yield from (group[start : start + rows(length)] for start in range(0, len(group), rows(length)))


def _cpu_rows(length: int) -> int:
    """The rows of a CPU's batch for texts of this length: a power of two from four up, or else one.

    A matrix product takes rows in groups of four or more, and rounds any that are left over differently.
    """
    fitting = _CPU_BATCH_TOKENS // length
    return 1 << (fitting.bit_length() - 1) if fitting >= 4 else 1


def _load(model: TransformerModel, device: str) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    name, revision = model.files.location()
    with loading("classify", "transformers", model.name):
        options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        loaded, notes = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, output_loading_info=True, **options
        )
    # transformers makes up whatever is missing, and every score would be noise.
    if missing := sorted(notes["missing_keys"]):
        raise InputError(
            f"classify.model: {model.name} has no weights for {', '.join(missing[:4])}, "
            "so it is not a trained sequence classifier."
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"classify.model: {model.name} has no tokenizer. Save it in the model's folder.")
    # Every device uses float32, so that scores from a GPU and from a CPU can share a cache.
    return tokenizer, loaded.to(device, torch.float32).eval()


def _positions(model: Any) -> int | None:
    """The number of tokens for which the model has positions, if it says."""
    # RoBERTa and its relatives start numbering the positions after their padding id.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if isinstance(table, torch.nn.Embedding) and table.padding_idx is not None:
        return table.num_embeddings - table.padding_idx - 1
    return getattr(model.config, "max_position_embeddings", None)


def agrees_with_cpu(model: TransformerModel, on_device: Callable[[], Scorer]) -> bool:
    """Whether the scorer that `on_device` loads gives the CPU's scores.

    The CPU's copy of the model is freed first, so that the worker never holds two.
    """
    expected = TransformerScorer(model, "cpu").score(PROBE_TEXTS, 1, lambda size: None).scores
    found = on_device().score(PROBE_TEXTS, 1, lambda size: None).scores
    return bool(np.allclose(found, expected, rtol=0, atol=1e-4, equal_nan=True))
