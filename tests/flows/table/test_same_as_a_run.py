"""`curate_table` gives what a run gives on a file with the same records."""

import json
import random

import classifiers
import corpora
import crawls
import pyarrow.parquet as pq
import pytest
import yaml
from frames import KINDS, as_kind, as_records
from inline import curate

from shardwise.flows import curate_table
from shardwise.flows.recipe.loading import build_recipe
from shardwise.infra.output.writers import read_records
from shardwise.tasks.steps import Steps

ENGLISH = "The harbour was quiet that morning, and the boats had not yet gone out to the open sea."
GERMAN = "Der Hafen war an diesem Morgen still, und die Boote waren noch nicht auf das Meer hinausgefahren."
FOOTER = "\n".join(corpora.article(f"footer {n}", 12) for n in range(3))
FUNCTIONS = """
def keep(texts):
    return [len(text) % 7 > 0 for text in texts]

def tidy(records):
    return [r["n"] % 9 > 0 and r | {"text": r["text"].strip() + "!", "size": len(r["text"])} for r in records]
"""


def pages():
    rng, texts = random.Random(1), corpora.mixed_texts(60)
    texts += [f"{ENGLISH} Write to ann{n}@mail.org about the cafÃ©." for n in range(4)] + [GERMAN] * 2
    texts += [f"{corpora.article(n, 30)}\n{FOOTER}" for n in range(4)] + [FOOTER]
    short = [classifiers.text(n, 8) for n in range(10)]
    texts += [*short, *(" ".join(reversed(text.split())) for text in short[:4]), None]
    rng.shuffle(texts)
    return [
        {"n": n, "text": text, "url": f"https://site{n % 5}.example/{n}", "vector": vector(n % 70)}
        for n, text in enumerate(texts)
    ]


def vector(seed):
    rng = random.Random(seed)
    return [rng.gauss() for _ in range(16)]


def chats():
    def chat(n):
        turns = [
            ("human", f"{corpora.article(n % 12, 15)} bob@mail.org"),
            ("gpt", corpora.article(n % 18, 20)),
        ]
        return {"n": n, "user": n % 7, "conversations": [{"from": a, "value": b} for a, b in turns]}

    return [chat(n) for n in range(30)]


def html():
    return [{"n": n, "html": crawls.page(crawls.prose(n % 4) if n else "")} for n in range(8)]


@pytest.fixture
def cases(tmp_path, monkeypatch, request):
    """For each step: its options, and the records to try it on."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "table_functions.py").write_text(FUNCTIONS)
    (tmp_path / "blocked.txt").write_text("site3.example\n")
    corpora.write_jsonl(tmp_path / "benchmark.jsonl", [{"question": ENGLISH}])
    return {
        "where": ({"condition": "n > 5"}, pages),
        "urls": ({"block": ["blocked.txt"]}, pages),
        "extract": ({}, html),
        "messages": ({}, chats),
        "clean": ({}, pages),
        "language": ({"keep": ["en"], "min_confidence": 0, "annotate": True}, pages),
        "quality": ({"rules": [], "min_characters": 40, "annotate": True}, pages),
        "custom": ({"function": "table_functions:tidy", "takes": "records"}, pages),
        "pii": ({}, pages),
        "decontaminate": ({"against": ["benchmark.jsonl"], "field": "question"}, pages),
        "exact": ({}, pages),
        "fuzzy": ({"threshold": 0.7}, pages),
        "classify": (
            {"model": classifiers.save_fasttext(tmp_path / "hq.bin"), "label": "hq", "min_score": 0.1},
            pages,
        ),
        "semantic": ({"model": request.getfixturevalue("model")}, pages),
        "passages": ({}, pages),
        "split": ({"validation": 0.4, "by": "user"}, chats),
    }


STEPS = [step.name for step in Steps.classes() if not step.reads_output]


def save(folder, kind, records):
    if kind == "list":
        return corpora.write_jsonl(folder / "in.jsonl", records)
    pq.write_table(as_kind("arrow", records), folder / "in.parquet")
    return folder / "in.parquet"


def assert_same(result, out):
    manifest = json.loads((out / "manifest.json").read_bytes())
    assert result.counts.model_dump() == manifest["counts"]
    files = [(entry.get("split"), list(read_records(str(out / entry["path"])))) for entry in manifest["data"]]
    published = sorted((record for _, records in files for record in records), key=lambda record: record["n"])
    assert as_records(result.kept) == published
    assert {name: as_records(table) for name, table in result.splits.items() if len(table)} == {
        name: records for name, records in files if name
    }
    assert result.removed.to_pylist() == [
        {
            "row": row["record"] - 1,
            **{name: row[name] for name in ("step", "reason", "score")},
            "twin_row": row["twin_record"] and row["twin_record"] - 1,
        }
        for row in corpora.removed(out)
    ]
    assert result.rejected.to_pylist() == [
        {"row": row["record"] - 1, "reason": row["reason"]} for row in corpora.rejected(out)
    ]


@pytest.mark.parametrize("step", STEPS)
def test_each_step_on_each_kind_of_table(step, cases, tmp_path):
    options, make = cases[step]
    for kind in KINDS:
        out = tmp_path / ("lines" if kind == "list" else "columns")
        if not out.exists():
            curate([save(tmp_path, kind, make())], out, steps={step: options})
        data = as_kind(kind, make())
        result = curate_table(data, {step: options})
        assert type(result.kept) is type(data)
        assert_same(result, out)
        assert as_records(data) == make()
        with_text = [record for record in make() if record.get("text", "") is not None]
        assert as_records(result.kept) != with_text or len(result.splits) > 1, "The step had nothing to do."


def test_many_steps_against_the_real_command(cases, shardwise, tmp_path):
    steps = {name: options for name, (options, make) in cases.items() if make is pages}
    steps |= {
        "language": {"annotate": True, "remove": False},
        "semantic": {"embedding_field": "vector"},
        "split": {"validation": 0.3},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"steps": steps}))
    shardwise("run", save(tmp_path, "list", pages()), "-o", "out", "--recipe", "recipe.yaml")
    result = curate_table(pages(), steps)
    assert len(set(result.removed["step"].to_pylist())) >= 8
    assert_same(result, tmp_path / "out")


@pytest.mark.parametrize(
    ("recipe", "make"), [("sft", chats), ("chat", chats), ("web", pages), ("crawl", html)]
)
def test_a_built_in_recipe_by_its_name(recipe, make, tmp_path):
    steps = build_recipe(recipe, {"inputs": ".", "output": "."}).steps
    curate([save(tmp_path, "list", make())], tmp_path / "out", steps=steps)
    result = curate_table(make(), recipe)
    assert_same(result, tmp_path / "out")


def test_a_function_or_an_array_gives_what_its_name_or_its_column_does(cases):
    import table_functions

    def outcome(steps):
        result = curate_table(pages(), steps)
        assert result.counts.removed
        return result.kept, result.removed

    by_name = outcome({"custom": {"function": "table_functions:keep"}})
    assert outcome({"custom": {"function": table_functions.keep}}) == by_name
    assert outcome({"custom": table_functions.keep}) == by_name
    assert (
        outcome({"custom": {"function": ["table_functions:keep", lambda texts: [True] * len(texts)]}})
        == by_name
    )

    vectors = [record["vector"] for record in pages()]
    by_column = outcome({"exact": {}, "semantic": {"embedding_field": "vector", "threshold": 0.6}})
    assert outcome({"exact": {}, "semantic": {"vectors": vectors, "threshold": 0.6}}) == by_column


@pytest.mark.parametrize("seed", range(4))
def test_later_results_equal_fresh_ones(seed, model):
    rng, records = random.Random(seed), pages()
    choices = {
        "pii": [{}],
        "exact": [{}],
        "fuzzy": [{}, {"threshold": 0.5}, {"symbols": True}],
        "semantic": [{"embedding_field": "vector"}, {"model": model}, {"model": model, "threshold": 0.3}],
        "passages": [{}, {"min_characters": 50}],
    }
    records[7]["vector"] = None  # Only with `embedding_field` is this row rejected.
    result = curate_table(records)
    for _ in range(6):
        steps = {name: rng.choice(options) for name, options in choices.items() if rng.random() < 0.6}
        result, fresh = result.with_steps(steps), curate_table(records, steps)
        assert (result.kept, result.counts, result.groups) == (fresh.kept, fresh.counts, fresh.groups)
        assert result.removed.drop_columns("score") == fresh.removed.drop_columns("score")
