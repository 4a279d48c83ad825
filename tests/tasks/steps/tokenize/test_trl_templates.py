"""Chats of our own under the templates that trl ships, against transformers."""

import importlib.util
import json
import re

import chat_masks
import pytest
import tokenizers
from chat_templates import FAILURES, Comparison, trl_templates, with_documents

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("trl"), reason="needs the templates of the trl package"),
    pytest.mark.skipif(
        not tokenizers.__version__.startswith("0."), reason="transformers needs tokenizers 0.x"
    ),
]

# Compiling takes most of the time, so the later versions of a template are left to the benchmark.
VARIANT = re.compile(r"_v\d+$|_training$")
PORT = {"type": "object", "properties": {"port": {"type": "string", "description": "Its name"}}}
TOOLS = json.dumps([{"name": "tide", "description": "Tide table for a port", "parameters": PORT}])
CALL = '{"name": "tide", "arguments": {"port": "Vell"}}'
THOUGHT = [{"type": "reasoning", "value": "Ten threes are 30."}, {"type": "text", "value": "It is 51."}]
CHATS = [
    ([("system", "Answer as a sailor."), ("human", "Name a river."), ("gpt", "The Danube.")], "[]"),
    (
        [("human", "High tide?"), ("function_call", CALL), ("observation", "06:40"), ("gpt", "At dawn.")],
        TOOLS,
    ),
    ([("human", "What is 17 times 3?"), ("gpt", THOUGHT)], "[]"),
]
RECORDS = [
    {"conversations": [{"from": role, "value": value} for role, value in turns], "tools": tools}
    for turns, tools in CHATS
]


def test_each_chat_has_the_ids_of_transformers_or_is_counted(tokenizing):
    comparison, pairs = Comparison(tokenizing.tokenizer(None)), with_documents(RECORDS)
    tallies = {}
    for name, template in trl_templates().items():
        if not VARIANT.search(name) or name in ("qwen3_training", "gptoss_training"):
            comparison.use(template)
            tallies[name] = comparison.compare(pairs)
    assert len(tallies) > 20
    assert {name: tally for name, tally in tallies.items() if tally.keys() & FAILURES} == {}
    for name in "qwen2_5", "qwen3", "gptoss", "llama3_1":
        assert tallies[name]["calls in the tokens"] == 1
    assert tallies["qwen3"]["same ids"] == len(CHATS)


def test_masks_equal_those_of_transformers_and_ordinary_twins_cover_the_same_answers(tokenizing):
    comparison, pairs = chat_masks.MaskComparison(tokenizing.tokenizer(None)), with_documents(RECORDS)
    templates = trl_templates()
    for name in (
        "qwen2_5",
        "qwen3",
        "llama3_1",
        "gptoss",
        "gemma4",
        "glm4moe",
        "deepseekv3",
        "mistral_large_4",
    ):
        tagged = templates[f"{name}_training"]
        comparison.use(tagged, tagged)
        assert comparison.compare(pairs) == {"same mask": len(CHATS)}, name
        comparison.use(templates[name], tagged)
        assert comparison.compare(pairs).keys() <= {"same words", "same answers, no like twin"}, name
