"""Steps see the whole example, whatever its layout."""

import json

from tests import inline
from tests.tasks.records.test_layouts import message, said
from tests.tasks.records.test_other_fields import saved

PUZZLE = "A baker fills seven trays with twelve rolls each and sells all but nine of them. How many is that?"


def published(tmp_path, records, **steps):
    inline.curate([saved(tmp_path / "in.jsonl", records)], tmp_path / "out", steps=steps)
    files = sorted((tmp_path / "out" / "data").iterdir())
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def test_the_answers_of_a_preference_are_compared_masked_and_checked(tmp_path):
    def pair(ask, chosen, rejected):
        answers = {"chosen": said("gpt", chosen), "rejected": said("gpt", rejected)}
        return {"conversations": [said("human", ask)], **answers}

    distinct = [
        pair("Name a river.", "The Danube.", "Everest."),
        pair("Name a river.", "The Mekong.", "Everest."),
        pair("Name a river.", "The Danube.", "I will not say."),
    ]
    others = [pair("Who?", "Ask ann@vell.example now.", "No idea."), pair("A puzzle?", PUZZLE, "No.")]
    benchmark = saved(tmp_path / "benchmark.jsonl", [{"question": PUZZLE, "answer": "75"}])
    steps = {"pii": {}, "decontaminate": {"against": [str(benchmark)]}, "exact": {}}
    assert published(tmp_path, [*distinct, distinct[0], *others], **steps) == [
        *distinct,
        pair("Who?", "Ask <EMAIL> now.", "No idea."),
    ]


def test_other_reasoning_makes_another_example(tmp_path):
    ways = ["Ten threes are 30 and seven threes are 21.", "Twenty threes are 60, less 9."]
    records = [{"question": "What is 17 times 3?", "reasoning": way, "answer": "51"} for way in ways]
    assert published(tmp_path, records * 2, exact={}) == records


def test_a_bare_list_of_turns_needs_no_flags(tmp_path):
    chats = [[message("user", "Name a lake."), message("assistant", lake)] for lake in ("Bled.", "Como.")]
    assert published(tmp_path, chats * 2, exact={}) == chats
