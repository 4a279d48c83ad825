"""`exact` and `fuzzy` on examples, in whole runs."""

import re

import pytest
from corpora import SHARED, article, data_bytes, kept_ids, removed, result, write_jsonl
from example_accuracy import planted, read, twins
from inline import InlinePool, curate

from shardwise.flows.observer import Observer

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data")


def chat(*texts, **fields):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return {"messages": turns, **fields}


@pytest.fixture
def kept(tmp_path):
    """The places of the records that a run keeps. Runs share an output, as when a user tries options."""

    def kept(records, **steps):
        source = write_jsonl(tmp_path / "in.jsonl", [{"id": n, **r} for n, r in enumerate(records)])
        curate([source], tmp_path / "out", steps=steps or {"exact": {}, "fuzzy": {}})
        return kept_ids(tmp_path / "out")

    return kept


def test_the_same_words_about_another_picture_are_no_duplicate(kept):
    cases = [("1.jpg", "Yes."), ("2.jpg", "No."), ("3.jpg", "Yes."), ("1.jpg", "Yes."), ("3.jpg", "YES.")]
    records = [chat("<image>Is this leaf healthy?", answer, images=[image]) for image, answer in cases]
    assert kept(records) == [0, 1, 2]
    assert kept(records, exact={"part": "prompt"}) == kept(records, fuzzy={"part": "prompt"}) == [0, 1, 2]


def test_pictures_inside_turns_count_too(kept):
    def about(url, words):
        return chat(
            [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": words}], "Yes"
        )

    assert kept([about("a", article(1)), about("b", article(1)), about("b", article(1).upper())]) == [0, 1]


def test_questions_on_one_passage_are_all_kept_even_with_one_answer(kept):
    questions = [
        "When was the harbour dug?",
        "When was the lighthouse first lit?",
        "WHEN was the harbour dug ?",
    ]
    records = [{"context": article(0, 500), "question": question, "answer": "1821"} for question in questions]
    assert kept(records) == [0, 1]
    assert kept([chat(f"{article(0, 500)} {question}", "1821") for question in questions]) == [0, 1]


def test_symbols_tell_examples_apart(kept):
    request = "Write a Python function that takes two whole numbers and returns a {} b."
    records = [
        {"instruction": request.format(sign), "output": f"def f(a, b):\n    return a {sign} b"}
        for sign in ["+", "-", "*", "<", " +  "]
    ]
    assert kept(records) == [0, 1, 2, 3]


def test_symbols_tell_plain_texts_apart_on_request(kept):
    records = [{"text": article(0).replace(" ", sign)} for sign in (" + ", " - ", "+")]
    assert kept(records) == [0]
    assert kept(records, fuzzy={"symbols": True}) == [0, 1]


def test_other_reasoning_or_another_chosen_answer_is_no_duplicate(kept):
    ways = ["Ten threes are 30 and seven threes are 21.", "Twenty threes are 60, less 9."]
    assert kept([{"question": "What is 17 times 3?", "reasoning": way, "answer": "51"} for way in ways]) == [
        0,
        1,
    ]
    sides = [
        ("The Danube.", "Everest."),
        ("The Mekong.", "Everest."),
        ("The Danube.", "No."),
        ("the danube.", "no."),
    ]
    pairs = [
        {
            "conversations": [{"from": "human", "value": "Name a river."}],
            "chosen": {"from": "gpt", "value": chosen},
            "rejected": {"from": "gpt", "value": rejected},
        }
        for chosen, rejected in sides
    ]
    assert kept(pairs) == [0, 1, 2]


@pytest.mark.parametrize("step", ["exact", "fuzzy"])
def test_part_changes_only_what_is_compared(kept, tmp_path, step):
    long, other = article(0, 500), article(1, 500)
    records = [chat(long, "Paris"), chat(long, "Lyon", system="Be brief."), chat(other, "Paris")]
    assert kept(records, **{step: {}}) == [0, 1, 2]
    assert kept(records, **{step: {"part": "prompt"}}) == [0, 2]
    assert kept(records, **{step: {"part": "response"}}) == [0, 1]
    lines = (tmp_path / "in.jsonl").read_bytes().splitlines(keepends=True)
    assert data_bytes(tmp_path / "out") == b"".join(lines[:2])


@pytest.mark.parametrize("step", ["exact", "fuzzy"])
def test_examples_that_lack_the_part_are_left_alone(kept, step):
    assert kept([chat(article(n)) for n in range(3)], **{step: {"part": "response"}}) == [0, 1, 2]


def test_part_on_plain_text_compares_it_whole_and_says_so(tmp_path):
    observer, warnings = Observer(), []
    observer.warn = warnings.append
    source = write_jsonl(tmp_path / "in.jsonl", ["a", "b", "a"])
    curate([source], tmp_path / "out", observer=observer, steps={"exact": {"part": "prompt"}})
    assert kept_ids(tmp_path / "out") == ["r0", "r1"]
    assert any("exact.part is prompt" in warning and "in.jsonl" in warning for warning in warnings)


def test_part_on_a_title_and_a_body_says_that_they_are_compared_whole(tmp_path, caplog):
    source = write_jsonl(
        tmp_path / "in.jsonl", [{"id": n, "title": "News", "body": article(n)} for n in (0, 1)]
    )
    curate([source], tmp_path / "out", text_field=["title", "body"], steps={"exact": {"part": "prompt"}})
    assert kept_ids(tmp_path / "out") == [0, 1]
    assert "exact.part is prompt" in caplog.text


def test_a_title_and_a_body_are_one_plain_text(tmp_path):
    records = [{"id": n, "title": "News", "body": f"{article(0, 300)} {article(n + 1, 9)}"} for n in range(2)]
    curate([write_jsonl(tmp_path / "in.jsonl", records)], tmp_path / "out", text_field=["title", "body"])
    assert kept_ids(tmp_path / "out") == [0]


def test_crowds_of_examples_beside_plain_text_give_one_answer_for_any_shards(tmp_path):
    chats = [chat(article(n % 3), f"{article(n % 2, 200)} {n}", id=f"c{n}") for n in range(120)]
    sources = [write_jsonl(tmp_path / "a.jsonl", chats), write_jsonl(tmp_path / "b.jsonl", [article(0)])]
    curate(sources, tmp_path / "one")
    curate(sources, tmp_path / "many", InlinePool(workers=2), shard_size="30KB")
    assert kept_ids(tmp_path / "one") == [f"c{n}" for n in range(6)] + ["r0"]
    assert all(row["twin_id"] == f"c{int(row['id'][1:]) % 6}" for row in removed(tmp_path / "one"))
    assert result(tmp_path / "one") == result(tmp_path / "many")


@needs_shared
@pytest.mark.parametrize("name", ["lsat_rc", "humaneval"])
def test_real_exam_questions_are_all_kept(name):
    assert twins(read(SHARED / f"data/eval/{name}.jsonl.zst")) == {}


@needs_shared
def test_real_answers_that_differ_are_no_duplicates_unless_prompts_are_compared():
    records = read(SHARED / "data/chat/selfinstruct_predictions.jsonl.zst")
    for record, twin in twins(records).items():
        a, b = (set(re.findall(r"\w+", records[n]["response"].lower())) for n in (record, twin))
        assert len(a & b) >= 0.6 * len(a | b)
    assert len(records) - len(twins(records, part="prompt")) == 252


@needs_shared
def test_near_copies_of_real_chats_go():
    for found, count in planted(read(SHARED / "data/chat/dpo_en_demo.json.zst")).values():
        assert found >= 0.99 * count > 100
