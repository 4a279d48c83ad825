import gzip
import itertools
import json
import random
import textwrap

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import article
from inline import InlinePool, curate
from verdicts import verdicts

from shardwise.flows import InputError
from shardwise.infra.output.writers import read_records
from shardwise.tasks.steps import Decontaminate
from shardwise.tasks.steps.decontaminate.items import Item
from shardwise.tasks.steps.decontaminate.ngram_index import NgramIndex
from shardwise.tasks.steps.decontaminate.step import UNCHECKED

LONG, SHORT = article("long", 40), "Which river flows through Vienna, Budapest and old Belgrade?"
PROMPT = "Answer the following question by choosing the best of the four options that are given below."


def search(items, texts):
    return NgramIndex([Item(str(n), [item]) for n, item in enumerate(items)], 5).search(texts)


def run(tmp_path, texts, pool=None, **options):
    source = corpora.write_jsonl(tmp_path / "in.jsonl", texts)
    return curate(source, tmp_path / "out", pool, steps={"decontaminate": options})


def benchmark(tmp_path, *questions):
    return corpora.write_jsonl(tmp_path / "bench.jsonl", [{"q": question} for question in questions])


def test_items_are_found_and_named(tmp_path):
    file = benchmark(tmp_path, LONG, SHORT, "What is two plus two?")
    texts = [
        LONG,
        textwrap.fill(LONG.upper(), 30),
        f"{article(1, 40_000)} {LONG} {article(2, 40_000)}",
        f"Quiz: {SHORT.lower()} Tell me.",
        "What is two plus two?",
        " ".join(LONG.split()[:12]),
        SHORT.replace("Vienna", "Linz"),
    ]
    manifest = run(tmp_path, texts, against=[file], field="q")
    reasons = [row["reason"] for row in corpora.removed(tmp_path / "out")]
    assert reasons == [f"contains benchmark item {file}:{n}" for n in (1, 1, 1, 2)]
    assert corpora.kept_ids(tmp_path / "out") == ["r4", "r5", "r6"]
    assert manifest.steps[0].tally == {"items": 3, UNCHECKED: 1}


def test_an_item_in_any_turn_is_found(tmp_path):
    chats = [
        {"id": role, "messages": [{"role": role, "content": text}]}
        for role, text in [("system", LONG), ("assistant", f"So:\n{SHORT}"), ("user", "Hello")]
    ]
    run(tmp_path, chats, against=benchmark(tmp_path, LONG, SHORT), field="q")
    assert corpora.kept_ids(tmp_path / "out") == ["user"]


def test_boilerplate_is_no_evidence():
    items = [f"{PROMPT} {article(n, 20)}" for n in range(8)] + [
        f"{PROMPT} {SHORT}",
        f"{PROMPT} Who wrote Emma?",
    ]
    by_chance = f"{PROMPT} {article(3, 1)} {article('other')}"
    texts = [f"{article('page')} {PROMPT}", by_chance, items[3], article(3, 20), SHORT, items[9]]
    assert search(items, texts) == [None, None, "3", "3", "8", "9"]


def test_a_repeated_or_templated_item_is_still_protected():
    template = f"{article('a', 15)} %d {article('b', 15)}"
    items = [LONG] * 9 + [template % n for n in range(9)]
    assert search(items, [LONG, template % 4, template % 99]) == ["0", "13", None]


def test_the_item_is_named_by_words_that_only_it_has():
    items = [f"{LONG} {article(n, 20)}" for n in range(2)] + [SHORT]
    assert search(items, items) == ["0", "1", "2"]


def test_search_equals_a_plain_one_across_blocks():
    rng = random.Random(0)
    items = [article(n, rng.randrange(5, 30)) for n in range(40)]
    texts, expected = [], []
    for _ in range(400):
        n = rng.randrange(len(items))
        words = items[n].split()
        part = words[rng.randrange(3) :][: rng.randrange(7, 20)]
        texts.append(" ".join(["x" * 60] * rng.choice([0, 1, 2150 + rng.randrange(9)]) + part))
        expected.append(str(n) if len(part) >= 13 or (part == words and len(words) >= 8) else None)
    assert search(items, texts) == expected
    assert [search(items, [text])[0] for text in texts[:60]] == expected[:60]


def test_benchmarks_come_in_any_format(tmp_path):
    (folder := tmp_path / "benchmarks").mkdir()
    items = [article(n, 20) for n in range(4)]
    (folder / "a.csv").write_text(f"id,question\nq7,{items[0]}\n")
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(json.dumps({"prompt": items[1]}).encode()))
    pq.write_table(pa.table({"question": [items[2]], "answer": [items[3]]}), folder / "c.parquet")
    run(tmp_path, items, against=folder, field=["question", "prompt"])
    assert corpora.kept_ids(tmp_path / "out") == ["r3"]
    assert corpora.removed(tmp_path / "out")[0]["reason"].endswith("a.csv:1 (q7)")


def test_a_wrong_benchmark_is_an_error_before_any_work(tmp_path):
    file, pool = benchmark(tmp_path, LONG), InlinePool()
    with pytest.raises(InputError, match=r"decontaminate.field question is not in .* Fields found: q"):
        run(tmp_path, [LONG], pool, against=file, field="question")
    with pytest.raises(InputError, match=r"decontaminate\.against.*absent"):
        run(tmp_path, [LONG], pool, against=tmp_path / "absent.jsonl")
    file.write_text(file.read_text() + '{"q": "cut\n')
    with pytest.raises(InputError, match=r"bench\.jsonl:2 cannot be read"):
        run(tmp_path, [LONG], pool, against=file, field="q")
    assert not pool.attempts


def test_a_field_of_labels_is_an_error_rather_than_no_hits(tmp_path):
    with pytest.raises(InputError, match="none of the 2 items"):
        run(tmp_path, [LONG], against=benchmark(tmp_path, "A", "B"), field="q")


def test_a_changed_benchmark_is_noticed(tmp_path):
    source = corpora.write_jsonl(tmp_path / "in.jsonl", [LONG, SHORT])
    for question, kept in (LONG, "r1"), (SHORT, "r0"):
        file = benchmark(tmp_path, question)
        curate(source, tmp_path / "out", steps={"decontaminate": {"against": file, "field": "q"}})
        assert corpora.kept_ids(tmp_path / "out") == [kept]


@pytest.mark.skipif(not corpora.SHARED.exists(), reason="needs GSM8K and the web sample")
def test_gsm8k():
    names = ("eval/gsm8k_test", "eval/gsm8k_train", "web")
    files = [str(corpora.SHARED / f"data/{name}.jsonl.zst") for name in names]
    test, train, pages = (list(read_records(file)) for file in files)
    step = Decontaminate(against=files[0], field="question")
    wrapped = [textwrap.fill(item["question"].swapcase(), 50, break_long_words=False) for item in test]
    hosts = itertools.cycle(page["text"] for page in pages)
    planted = [f"{page[:1000]}\n{text}\n{page[1000:]}" for text, page in zip(wrapped, hosts, strict=False)]
    found = [removal and removal.detail.split(" ")[0] for removal in verdicts(step, planted)]
    assert found == [f"{files[0]}:{n + 1}" for n in range(len(test))]
    flagged = [sum(map(bool, verdicts(step, [record["text"] for record in data]))) for data in (train, pages)]
    assert flagged[0] <= 15
    assert flagged[1] == 0
