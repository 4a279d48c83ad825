"""Steps see the whole example, whatever its layout."""

import json

import pytest

from shardwise.tasks.records.texts import find_fields
from tests import inline
from tests.tasks.records.test_layouts import message, said, text_of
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


@pytest.mark.parametrize("names", [["A", "B"], ["option_a", "option_b"], ["choice1", "choice2"]])
def test_choices_in_fields_of_their_own_are_part_of_the_question(tmp_path, names):
    def question(*choices):
        return {"question": "Which is true?", **dict(zip(names, choices, strict=True)), "answer": "B"}

    records = [question("Ice sinks.", "Ice floats."), question("Lead floats.", "Ask ann@vell.example.")]
    masked = [records[0], question("Lead floats.", "Ask <EMAIL>.")]
    assert published(tmp_path, records * 2, pii={}, exact={}) == masked
    assert text_of(records[0]).body == "Which is true?\nIce sinks.\nIce floats.\nB"


@pytest.mark.parametrize("name", ["image_id", "img", "image_1", "audio_file", "video_name"])
def test_the_same_words_about_another_attachment_stay_under_rarer_names_too(tmp_path, name):
    records = [{name: n, "question": "What is this?", "answer": "A boat."} for n in (7, 8)]
    assert published(tmp_path, records * 2, exact={}) == records


def test_an_id_beside_an_image_is_no_second_attachment():
    record = {"image": "a.png", "image_id": 7, "question": "What is this?", "answer": "A boat."}
    assert text_of(record).example.attachments == [("image", "a.png")]


@pytest.mark.parametrize("key", ["document", "file"])
def test_a_string_under_the_key_of_a_file_is_text(tmp_path, key):
    def record(words):
        return {"question": "Who?", "context": [{key: words}], "answer": "Ann."}

    assert published(tmp_path, [record("Ask ann@vell.example.")], pii={}) == [record("Ask <EMAIL>.")]


@pytest.mark.parametrize(
    "numbers", [{"turns": "1"}, {"chat": "17"}, {"positive": "0.25", "negative": "0.75"}]
)
def test_numbers_in_csv_cells_are_neither_chats_nor_answers(numbers):
    assert text_of({"prompt": "Name a lake.", "response": "Bled.", **numbers}).body == "Name a lake.\nBled."


@pytest.mark.parametrize(
    "metadata",
    [
        {"input": "scans/1.pdf", "output": "pages/1.txt"},
        {"query": "baker puzzle", "response": 200},
        {"prompt": "puzzles", "target": "train"},
    ],
)
def test_metadata_with_the_names_of_a_request_and_an_answer_leaves_a_text_plain(metadata):
    assert find_fields("source", [{"text": PUZZLE, **metadata}], []).only == "text"
