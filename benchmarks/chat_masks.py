"""Whether `tokenize.mask` agrees with transformers' assistant masks, under each of trl's templates.

A template with `generation` tags must give the very mask of `apply_chat_template`. One without them must
cover the same words as its tagged `_training` twin. Each tagged template is also tried with its tags taken
out, against itself. Where two templates render a chat differently, or there is no twin, the mask must at
least cover each answer that is in the text, and leave each other turn uncovered.
"""

import argparse
import fnmatch
import itertools
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from chat_templates import (
    FIXED_CLOCK,
    SPELLINGS,
    Json,
    letters,
    openai_form,
    read_file,
    respelled,
    trl_templates,
    with_documents,
)

from shardwise.tasks.steps.tokenize.counts import TokenCounts
from shardwise.tasks.steps.tokenize.documents import Document
from shardwise.tasks.steps.tokenize.encoder import Encoder
from shardwise.tasks.steps.tokenize.spec import read_spec

TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
FAILURES = ("other ids", "other mask", "other answers")
# Twins differ on whether an empty think block and the like belong to the prompt. These are its words.
SCAFFOLD = {"think", "channel", "thought"}


class Masked(NamedTuple):
    ids: list[int]
    mask: list[int]


class MaskComparison:
    """Shardwise and transformers, with one tokenizer and any template."""

    def __init__(self, tokenizer: str) -> None:
        from transformers import PreTrainedTokenizerFast

        self._spec = read_spec(tokenizer, None, mask="assistant")
        self._reference = PreTrainedTokenizerFast.from_pretrained(tokenizer, model_max_length=sys.maxsize)

    def use(self, template: str, tagged: str | None) -> None:
        """`tagged` is the template that transformers gets: the same one, or its twin."""
        self._encoder = Encoder(replace(self._spec, templates={"default": template}))
        self._tagged, self._is_own = tagged, tagged == template

    def compare(self, pairs: list[tuple[Json, Document]]) -> Counter[str]:
        with mock.patch("transformers.utils.chat_template_utils.datetime", FIXED_CLOCK):
            return Counter(itertools.starmap(self._verdict, pairs))

    def _verdict(self, record: Json, document: Document) -> str:
        ((ids, _, mask),) = self._encoder.encode_with_masks([document], counts := TokenCounts())
        if counts.refused_chats:
            return "refused, warned"
        if counts.unmasked_records:
            return "no mask, warned"
        ours, (messages, tools) = Masked(ids.tolist(), mask.tolist()), openai_form(record)
        theirs = next((one for one in self._references(messages, tools) if one.ids == ours.ids), None)
        if self._is_own:
            if not theirs:
                return "other ids"
            return "same mask" if theirs == ours else "other mask"
        if theirs and self._words(theirs) == self._words(ours):
            return "same words"
        if not self._covers_answers(ours, messages):
            return "other answers"
        return "same answers, other edges" if theirs else "same answers, no like twin"

    def _references(self, messages: list[Json], tools: list[Json]) -> Iterator[Masked]:
        """Transformers' result in each spelling that it takes, ended with one EOS as every sequence is."""
        for spelling in SPELLINGS if self._tagged else ():
            try:
                result = self._reference.apply_chat_template(
                    respelled(messages, *spelling),
                    tools=tools or None,
                    chat_template=self._tagged,
                    return_assistant_tokens_mask=True,
                )
            except Exception:  # A template can raise anything.
                continue
            ids, mask, eos = result["input_ids"], result["assistant_masks"], self._spec.entry.eos_id
            stop = len(ids)
            while not self._reference.decode(ids[stop - 1]).strip():
                stop -= 1
            yield Masked(ids[:stop], mask[:stop]) if ids[stop - 1] == eos else Masked([*ids, eos], [*mask, 0])

    def _text(self, chat: Masked, loss: int) -> str:
        runs = itertools.groupby(zip(*chat, strict=True), key=lambda pair: pair[1])
        return "\n".join(self._reference.decode([id for id, _ in run]) for key, run in runs if key == loss)

    def _words(self, chat: Masked) -> list[str]:
        """The words that the loss covers. The names of markers, such as `im_end`, are words too."""
        return [word for word in re.findall(r"\w+", self._text(chat, 1)) if word not in SCAFFOLD]

    def _covers_answers(self, chat: Masked, messages: list[Json]) -> bool:
        """The texts that were rendered must be found in order, each on its own side of the mask."""
        whole = letters(self._reference.decode(chat.ids))
        texts = [letters(message["content"]) for message in messages]
        # A tool's result that the template dropped may still be quoted by an answer.
        shown = [text in whole and sum(text in other for other in texts) == 1 for text in texts]
        sides = [letters(self._text(chat, loss)) for loss in (0, 1)]
        for loss, side in enumerate(sides):
            place = 0
            for message, text in itertools.compress(zip(messages, texts, strict=True), shown):
                if (message["role"] == "assistant") == loss and message["role"] != "system":
                    if (place := side.find(text, place)) < 0:
                        return False
                    place += len(text)
        thoughts = [letters(message.get("reasoning_content", "")) for message in messages]
        return all(text in sides[1] for text in thoughts if text in whole)


def trials() -> Iterator[tuple[str, str, str, str | None]]:
    """The kind and the name of each trial, its template, and the tagged template to compare it with."""
    templates = trl_templates()
    for name, template in templates.items():
        if TAG.search(template):
            yield "tagged", name, template, template
            yield "tags taken out", name, TAG.sub(r"\1with\2", template), template
        else:
            yield "ordinary", name, template, templates.get(f"{name}_training")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="chats as JSON or JSON Lines, compressed or not")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--templates", nargs="+", default=["*"], help="patterns, such as 'qwen*'")
    parser.add_argument(
        "--sample", type=int, default=5, help="records of each file, drawn anew for each trial"
    )
    arguments = parser.parse_args()
    comparison, totals = MaskComparison(arguments.tokenizer), dict[str, Counter[str]]()
    files = [with_documents(read_file(path)) for path in arguments.files]
    for kind, name, template, tagged in trials():
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.templates):
            comparison.use(template, tagged)
            draw = random.Random(f"{kind} {name}").sample
            tally = comparison.compare(
                [one for file in files for one in draw(file, min(len(file), arguments.sample))]
            )
            print(f"{name} ({kind})", json.dumps(tally, sort_keys=True), flush=True)
            totals.setdefault(kind, Counter()).update(tally)
    print("all", json.dumps(totals, sort_keys=True, indent=1))
    sys.exit(any(tally[verdict] for tally in totals.values() for verdict in FAILURES))


if __name__ == "__main__":
    main()
