import random
import re
import time

import corpora
import pytest
from corpora import article
from inline import InlinePool, curate
from reports import Warnings
from verdicts import verdicts

from shardwise.infra.output.writers import read_records
from shardwise.tasks.steps import Decontaminate
from shardwise.tasks.steps.decontaminate import examining
from shardwise.tasks.steps.decontaminate.labels import Labels
from shardwise.tasks.steps.decontaminate.step import UNCHECKED

QUESTION = "Which tool best measures the mass of pebbles?"  # It has the fewest words that can be checked.
LEADING = [
    *(
        "Question: ",
        "question:",
        "Q: ",
        "Q. ",
        "Q1. ",
        "Q12) ",
        "Question 3: ",
        "Question 3. ",
        "Question 3 ",
    ),
    *(
        "Question #3 - ",
        "Question 3 (2 points): ",
        "Question\n",
        "Problem:\r\n",
        "Multiple choice question: ",
    ),
    *(
        "1. ",
        "12) ",
        "(3) ",
        "(a) ",
        "b) ",
        "iv. ",
        "2.1. ",
        "[7] ",
        "1. Question: ",
        "- Q: ",
        "Exercise 2.3: ",
    ),
    *("### Instruction:\n", "## Word problem\n\n", "**Question:** ", "**Question**: ", "**Problem 2** "),
    *("[Question] ", "<question>", "[INST] ", "<s>[INST] ", "<|im_start|>user\n", "\n\nHuman: ", "User: Q: "),
    *("Frage: ", "Question\xa0: ", "Вопрос: ", "问题：", "【题目】", "1、"),
]
TRAILING = [
    *("\nAnswer:", " Answer: ", "\nA:", " A:", "\n\n### Response:\n", "\n**Answer:**", "\nFinal answer:"),
    *("\nAnswer", " The answer is", " [/INST]", "</question>", "\n\nAssistant:", "\n答案：", "\nAntwort:"),
    *("\nAnswer: a balance", "\nA: Let's think step by step.", "\nA. ruler\nB. balance\nAnswer:"),
    *("\nChoices: ruler, balance", " (A) ruler (B) balance", "<|im_end|>\n<|im_start|>assistant\n"),
]


def step(tmp_path, items, **options):
    records = [item if isinstance(item, dict) else {"question": item} for item in items]
    return Decontaminate(against=corpora.write_jsonl(tmp_path / "bench.jsonl", records), **options)


def unchecked_warning(tmp_path, step, pool=None):
    if not (source := tmp_path / "in.jsonl").exists():
        corpora.write_jsonl(source, ["Hello"])
    curate(source, tmp_path / "out", pool, observer := Warnings(), steps={"decontaminate": step})
    (warning,) = observer
    return warning


def test_a_bare_question_is_found(tmp_path):
    item = {"question": "Question: Which tool best measures the mass of a pebble?", "answer": "balance"}
    texts = ["Quiz for year five. Which tool best measures the mass of a pebble? A balance.", "A balance."]
    found, innocent = verdicts(step(tmp_path, [{"id": "a1", **item}]), texts)
    assert (found.detail, innocent) == (f"{tmp_path}/bench.jsonl:1 (a1)", None)


def test_no_pair_of_labels_hides_a_question(tmp_path):
    pairs = [(before, after) for before in ["", *LEADING] for after in ["", *TRAILING]]
    questions = [f"{article(n, 8)}?" for n in range(len(pairs))]
    items = [before + question + after for question, (before, after) in zip(questions, pairs, strict=True)]
    decontaminate = step(tmp_path, items)
    found = verdicts(decontaminate, questions)
    assert [pair for pair, removal in zip(pairs, found, strict=True) if not removal] == []
    assert decontaminate.load()[UNCHECKED] == 0
    # Seven of the eight words are still no evidence.
    assert not any(verdicts(decontaminate, [question.rpartition(" ")[0] for question in questions]))


def test_short_sentences_that_all_items_share_are_labels(tmp_path):
    questions = [f"{article(n, 9)}?" for n in range(6)]
    items = [f"Please answer this question about science. {q} Think step by step." for q in questions]
    assert all(verdicts(step(tmp_path, items), questions))


def test_a_label_does_not_hide_the_first_words_of_a_templated_item(tmp_path):
    questions = [f"{n} {n + 50} {article('template', 20)}" for n in range(9)]
    decontaminate = step(tmp_path, [f"Question: {question}" for question in questions])
    assert all(verdicts(decontaminate, questions))
    assert verdicts(decontaminate, [article("template", 20)]) == [None]


def test_a_stock_question_about_a_shared_passage_is_no_evidence(tmp_path):
    stem, passage = "The primary purpose of the passage is to", article("passage")
    stems = [stem, *(article(n, 10) for n in range(5))]
    items = [f"Passage: {passage}\nQ: {q}\nChoices:\nA.) {article(q, 20)}\nAnswer:" for q in stems]
    decontaminate = step(tmp_path, items)
    assert all(verdicts(decontaminate, items))
    assert verdicts(decontaminate, [f"{article('other')}\nQ: {stem}\nChoices:\nA.) amuse"]) == [None]
    assert decontaminate.load()[UNCHECKED] == 0


def test_what_is_mistaken_for_a_label_is_still_protected(tmp_path):
    item = "Name these three: oak, ash and elm trees"
    assert list(map(bool, verdicts(step(tmp_path, [item]), [item, "oak, ash and elm trees"]))) == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "text", [QUESTION, "At 3:45 a train leaves", "3.5 is half of what?", "See http://a.b"]
)
def test_a_question_without_labels_is_left_whole(text):
    assert Labels().unlabelled_forms(text) == ()


def test_unlabelled_forms_are_ever_shorter_pieces_with_words():
    rng, parts = random.Random(0), [*LEADING, *TRAILING, QUESTION, " ", "\n", ":", "**", "\ud800"]
    for _ in range(2000):
        texts = ["".join(rng.choices(parts, k=rng.randrange(6))) for _ in range(5)]
        longer = texts[0]
        for form in Labels.shared_by(texts).unlabelled_forms(longer):
            assert form in longer
            assert form != longer
            assert re.search(r"\w", form)
            longer = form


@pytest.mark.parametrize("unit", ["a", " ", "\n", "a:", "#", "[a]", ". ", "1.", "a "])
def test_long_runs_take_no_time(unit):
    started, text = time.process_time(), unit * 50_000
    Labels.shared_by([f"{text}{n}{text}" for n in range(5)]).unlabelled_forms(text)
    assert time.process_time() - started < 2


def test_every_question_that_escapes_is_counted_and_listed(tmp_path):
    short = "What is the capital city of Peru?"
    items = [
        {"question": f"Question: {QUESTION}", "answer": "balance"},
        {"question": f"Question: {short}", "answer": "Lima"},
        {"question": "Who wrote Emma?", "answer": article("long"), "id": "x3"},
        {"question": None, "answer": None},
    ]
    decontaminate = step(tmp_path, items)
    texts = [QUESTION, f"Question: {short}", article("long"), short, "Who wrote Emma?"]
    assert list(map(bool, verdicts(decontaminate, texts))) == [True, True, True, False, False]
    warning = unchecked_warning(tmp_path, decontaminate)
    assert f"3 of 4 {UNCHECKED}" in warning
    assert warning.endswith(f"{tmp_path}/bench.jsonl:2, 3 (x3), 4")
    assert "bench.jsonl:2, 3 (x3), 4" in (tmp_path / "out/report.html").read_text()
    assert unchecked_warning(tmp_path, decontaminate, pool := InlinePool()) == warning
    assert not pool.ran("decontaminate-items")


def test_a_list_too_long_for_a_warning_goes_on_in_a_file(tmp_path):
    warning = unchecked_warning(tmp_path, step(tmp_path, [QUESTION, *(f"Spell {n}" for n in range(2000))]))
    listed, more, file = re.search(r"jsonl:(.*) and (\d+) more, listed in (.*)", warning).groups()
    assert len(warning) < examining._MOST_CHARACTERS + 1000
    assert len(listed.split(", ")) + int(more) == 2000
    with open(file) as lines:
        assert lines.read().splitlines() == [f"{tmp_path}/bench.jsonl:{n}" for n in range(2, 2002)]


@pytest.mark.skipif(not corpora.SHARED.exists(), reason="needs ARC and the web sample")
def test_arc_without_its_label(tmp_path):
    file = str(corpora.SHARED / "data/eval/arc_easy.jsonl.zst")
    questions = [item["query"].removeprefix("Question: ") for item in read_records(file)]
    decontaminate = Decontaminate(against=file)
    escaped = [n for n, removal in enumerate(verdicts(decontaminate, questions), 1) if not removal]
    assert escaped == [n for n, text in enumerate(questions, 1) if len(re.findall(r"[^\W_]+", text)) < 8]
    # One more is too short once its second label is taken off too.
    listed = sorted([*escaped, questions.index("7. What is the cause of most earthquakes?") + 1])
    warning = unchecked_warning(tmp_path, decontaminate)
    assert f"{len(listed)} of 2,376" in warning
    assert warning.endswith(f"{file}:{', '.join(map(str, listed))}")
    pages = read_records(str(corpora.SHARED / "data/web.jsonl.zst"))
    assert not any(verdicts(decontaminate, [page["text"] for page in pages]))
