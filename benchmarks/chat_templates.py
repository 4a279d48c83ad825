"""Whether each chat gets the ids of `apply_chat_template` or is counted in a warning, under trl's templates.

The OpenAI form that transformers is given is made here, from the records, and shares no code with Shardwise.
"""

import argparse
import copy
import datetime
import fnmatch
import functools
import importlib.metadata
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa

from shardwise.tasks.records.texts import find_fields
from shardwise.tasks.steps.tokenize.counts import TokenCounts
from shardwise.tasks.steps.tokenize.documents import Document, documents_of
from shardwise.tasks.steps.tokenize.encoder import Encoder
from shardwise.tasks.steps.tokenize.spec import read_spec

ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
# OpenAI's form allows content in parts, and arguments as JSON in a string. The usual spelling has neither.
SPELLINGS = [(False, False), (False, True), (True, False), (True, True)]
FIXED_CLOCK = SimpleNamespace(now=lambda: datetime.datetime(2025, 1, 1))
SILENT_OTHER_IDS, SILENT_LOSS = "other ids, no warning", "loss, no warning"
FAILURES = (SILENT_OTHER_IDS, SILENT_LOSS)

Json = dict[str, Any]


def trl_templates() -> dict[str, str]:
    files = [file for file in importlib.metadata.files("trl") or () if file.suffix == ".jinja"]
    return {file.stem: file.read_text(encoding="utf-8") for file in sorted(files)}


def read_file(path: Path) -> list[Json]:
    text = pa.input_stream(path).read().decode()
    return json.loads(text) if text.startswith("[") else [json.loads(row) for row in text.split("\n") if row]


def with_documents(records: list[Json]) -> list[tuple[Json, Document]]:
    """Each record, and what Shardwise reads in it."""
    documents = documents_of(records, find_fields("", records[:200], ()), (), tabular=False)
    return list(zip(records, documents, strict=True))


def openai_form(record: Json) -> tuple[list[Json], list[Json]]:
    """The messages and tools of a ShareGPT record, or of one with `messages` of text or typed parts."""
    turns = record.get("conversations") or record["messages"]
    messages = [openai_message(turn) for turn in [*turns, record.get("chosen")] if turn]
    tools = json.loads(record.get("tools", "[]"))
    return messages, [
        tool if "function" in tool else {"type": "function", "function": tool} for tool in tools
    ]


def openai_message(turn: Json) -> Json:
    role, parts = turn.get("from") or turn["role"], turn.get("value", turn.get("content"))
    if isinstance(parts, str):
        parts = [{"type": "tool_call" if role == "function_call" else "text", "value": parts}]
    message: Json = {"role": ROLES.get(role, role), "content": ""}
    for part in parts:
        if part["type"] == "tool_call":
            call = {"type": "function", "function": json.loads(part["value"])}
            message.setdefault("tool_calls", []).append(call)
        else:
            message[{"text": "content", "reasoning": "reasoning_content"}[part["type"]]] = part["value"]
    return message


def respelled(messages: list[Json], in_parts: bool, as_json: bool) -> list[Json]:
    messages = copy.deepcopy(messages) if in_parts or as_json else messages
    for message in messages:
        if in_parts:
            message["content"] = [{"type": "text", "text": message["content"]}]
        if as_json:
            for function in (call["function"] for call in message.get("tool_calls", [])):
                function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return messages


def seems_whole(messages: list[Json], tools: list[Json], rendered: str) -> bool:
    """A plain search for each text and name. It cannot miss a loss unless the same words occur elsewhere."""
    wanted = [tool["function"].get(key, "") for tool in tools for key in ("name", "description")]
    for message in messages:
        wanted += [message["content"], message.get("reasoning_content", "")]
        wanted += [call["function"]["name"] for call in message.get("tool_calls", [])]
    unseen = [text for text in wanted if text.strip() not in rendered]
    return not unseen or all(map(letters(rendered).__contains__, map(letters, unseen)))


def letters(text: str) -> str:
    """What is left of a text however a template escapes it."""
    return re.sub(r"[\Wnrt]+", "", text)


class Comparison:
    """Shardwise and transformers, with one tokenizer and any template."""

    def __init__(self, tokenizer: str) -> None:
        from transformers import PreTrainedTokenizerFast

        self._spec = read_spec(tokenizer, None)
        # Unlike the classes of particular models, this one takes tokenizer.json as it is.
        self._reference = PreTrainedTokenizerFast.from_pretrained(tokenizer, model_max_length=sys.maxsize)
        self._ids = functools.lru_cache(maxsize=2048)(self._encode)  # Related templates often give one text.

    def use(self, template: str) -> None:
        self._encoder = Encoder(replace(self._spec, templates={"default": template}))
        self._reference.chat_template = template
        # A template that reads only parts is slow on strings, so its likely spelling is tried first.
        reads_strings = "Hello?" in (self._rendered([{"role": "user", "content": "Hello?"}], []) or "")
        self._spellings = SPELLINGS if reads_strings else SPELLINGS[2:] + SPELLINGS[:2]

    def compare(self, pairs: list[tuple[Json, Document]]) -> Counter[str]:
        """How many records got each verdict, and how many of their tool calls reached the tokens."""
        tally = Counter[str]()
        with mock.patch("transformers.utils.chat_template_utils.datetime", FIXED_CLOCK):
            for record, document in pairs:
                counts = TokenCounts()
                ids = np.concatenate([ids for ids, _ in self._encoder.encode([document], counts)]).tolist()
                tally.update(self._verdicts(record, ids, counts))
        return tally

    def _verdicts(self, record: Json, ids: list[int], counts: TokenCounts) -> Iterator[str]:
        if "conversations" not in record and "messages" not in record:
            yield "not a chat, warned" if counts.joined_examples else SILENT_OTHER_IDS
            return
        messages, tools = openai_form(record)
        calls = sum(len(message.get("tool_calls", [])) for message in messages)
        yield from ["calls"] * calls
        if counts.refused_chats:
            yield "refused, warned"
            return
        for spelling in self._spellings:
            rendered = self._rendered(respelled(messages, *spelling), tools)
            if rendered is not None and self._ids(rendered) == ids:
                if any(spelling):
                    yield "in another spelling"
                break
        else:
            yield "spelled tokens, warned" if counts.spelled_special_tokens else SILENT_OTHER_IDS
            return
        yield from ["calls in the tokens"] * (calls - counts.missing_calls)
        is_whole = seems_whole(messages, tools, rendered)
        if counts.incomplete_chats:
            yield "same ids, loss warned"
            if is_whole:
                yield "loss that the search missed"
        else:
            yield "same ids" if is_whole else SILENT_LOSS

    def _rendered(self, messages: list[Json], tools: list[Json]) -> str | None:
        try:
            return self._reference.apply_chat_template(messages, tools=tools or None, tokenize=False)
        except Exception:  # A template can raise anything.
            return None

    def _encode(self, rendered: str) -> list[int]:
        """Encoded as `apply_chat_template` does, and ended with one EOS as every sequence is."""
        eos = self._reference.eos_token
        text = rendered.rstrip() if rendered.rstrip().endswith(eos) else rendered + eos
        return self._reference(text, add_special_tokens=False, return_attention_mask=False)["input_ids"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="JSON or JSON Lines, compressed or not")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--templates", nargs="+", default=["*"], help="patterns, such as 'qwen*'")
    parser.add_argument("--sample", type=int, help="records of each file, drawn anew for each template")
    arguments = parser.parse_args()
    comparison, total = Comparison(arguments.tokenizer), Counter[str]()
    files = {path.name.partition(".")[0]: with_documents(read_file(path)) for path in arguments.files}
    for name, template in trl_templates().items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.templates):
            continue
        comparison.use(template)
        for file, records in files.items():
            if arguments.sample and len(records) > arguments.sample:
                records = random.Random(name).sample(records, arguments.sample)
            tally = comparison.compare(records)
            print(name, file, json.dumps(tally, sort_keys=True), flush=True)
            total += tally
    print("all", json.dumps(total, sort_keys=True, indent=1))
    sys.exit(any(total[verdict] for verdict in FAILURES))


if __name__ == "__main__":
    main()
