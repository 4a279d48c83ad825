import json
import random

import inline
import numpy as np
import pytest
from corpora import article, data_bytes, kept, kept_ids, mixed_texts, removed, result, words, write_jsonl
from crowds import pages

from shardwise.flows.cli.verify import problems
from shardwise.infra.output.folder import Output
from shardwise.tasks.records.encoded import Encoded
from shardwise.tasks.records.texts import Text
from shardwise.tasks.steps.fuzzy import Fuzzy


@pytest.fixture
def run(tmp_path):
    def run(texts, **settings):
        inline.curate([write_jsonl(tmp_path / "in.jsonl", texts)], tmp_path / "out", **settings)
        return tmp_path / "out"

    return run


def test_short_texts_are_only_compared_exactly(run):
    out = run(["red", "blue", "red", "你好", "😀", "🚀"])
    assert kept_ids(out) == ["r0", "r1", "r3", "r4", "r5"]
    source = str(out.parent / "in.jsonl")
    assert removed(out) == [
        {"id": "r2", "source": source, "record": 3, "step": "exact", "reason": "identical text", "score": 1.0}
        | {"twin_id": "r0", "twin_source": source, "twin_record": 1}
    ]


def test_every_script_keeps_its_distinct_articles(run):
    rng, texts = random.Random(0), []
    for first, last, gap in ((0x0627, 0x063A, " "), (0x4E00, 0x5FFF, ""), (0x0E01, 0x0E2E, "")):
        articles = [
            ["".join(chr(rng.randint(first, last)) for _ in range(4)) for _ in range(200)] for _ in range(10)
        ]
        texts += [gap.join(text) for text in [*articles, articles[3][:100] + articles[3][101:]]]
    out = run(texts)
    assert len(kept(out)) == 30
    assert [(row["id"], row["twin_id"]) for row in removed(out)] == [
        ("r10", "r3"),
        ("r21", "r14"),
        ("r32", "r25"),
    ]


def test_tables_that_differ_only_in_numbers_are_both_kept(run):
    rng = random.Random(0)
    tables = ["\n".join(f"item {n} costs {rng.randrange(999)} euros" for n in range(40)) for _ in range(2)]
    assert len(kept(run(tables))) == 2


def test_a_shared_system_prompt_makes_no_duplicates(run):
    def chat(n):
        turns = [
            ("system", article("prompt", 1500)),
            ("user", article(n, 15)),
            ("assistant", article(f"a{n}", 15)),
        ]
        return {"messages": [{"role": role, "content": content} for role, content in turns]}

    assert kept(run([chat(n) for n in [*range(200), 3, 50, 70, 100, 199]])) == [chat(n) for n in range(200)]


def test_similarity_is_not_chained_through_a_removed_record(run):
    base = words(0, 2000)
    a, b, c = (" ".join(base[shift : shift + 1000]) for shift in (0, 75, 150))  # 0.86, 0.86, and 0.74 apart
    out = run([a, b, c])
    assert kept_ids(out) == ["r0", "r2"]
    assert [row["twin_id"] for row in removed(out)] == ["r0"]


@pytest.mark.parametrize(
    ("texts", "settings", "counts"),
    [
        ([], {}, (0, 0, 0)),
        (["one"], {}, (1, 1, 0)),
        ([""], {}, (1, 1, 0)),
        ([article(n) for n in range(20)], {}, (20, 20, 0)),
        ([article(0)] * 300, {}, (300, 1, 299)),
        ([article(0)] * 300, {"steps": "fuzzy"}, (300, 1, 299)),
        (["!drop"] * 5, {"steps": {"custom": {"function": "hazards:obedient"}, "fuzzy": None}}, (5, 0, 5)),
        (["a", "a"], {"workers": 4, "memory": "8GB", "shard_size": 5}, (2, 1, 1)),
        (["a", "a"], {"steps": []}, (2, 2, 0)),
    ],
    ids=[
        "none",
        "one",
        "empty",
        "unique",
        "identical",
        "fuzzy-alone",
        "filtered",
        "many-workers",
        "no-steps",
    ],
)
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_edge_cases_give_right_counts_and_a_valid_manifest(tmp_path, texts, settings, counts, format):
    source, out = write_jsonl(tmp_path / "in.jsonl", texts), tmp_path / "out"
    manifest = inline.curate([source], out, output_format=format, **settings)
    assert (manifest.counts.read, manifest.counts.kept, manifest.counts.removed) == counts
    assert json.loads((out / "manifest.json").read_bytes())["counts"] == manifest.counts.model_dump()
    assert not list(problems(Output(str(out)), manifest))


def test_near_copies_in_one_huge_bucket_leave_one(run):
    out = run(pages("near-copies", 3000), shard_size="300KB")
    assert kept_ids(out) == ["r0"]
    assert {row["twin_id"] for row in removed(out)} == {"r0"}


def test_pages_of_one_template_stay_and_their_true_copies_go(run):
    texts = list(pages("template", 3000))
    out = run([*texts, *(f"{text} more" for text in texts[-20:])])
    assert len(kept(out)) == 3000
    assert [row["twin_id"] for row in removed(out)] == [f"r{n}" for n in range(2980, 3000)]
    assert json.loads((out / "manifest.json").read_bytes())["steps"][1]["capped_buckets"] > 0


def test_a_lower_threshold_finds_pairs_at_two_thirds(run):
    texts = []
    for n in range(500):
        base = words(n, 246)
        texts += [" ".join(base[:204]), " ".join(base[41:245])]  # 159 of 241 shingles: 0.66
    out = run(texts, steps={"fuzzy": {"threshold": 0.5}})
    assert len(removed(out)) >= 490
    assert all(row["twin_record"] == row["record"] - 1 and row["record"] % 2 == 0 for row in removed(out))


@pytest.mark.parametrize("threshold", [0.2, 0.35, 0.5, 0.7, 0.8, 0.9, 0.97, 1])
def test_bands_fit_the_signature_and_catch_a_pair_at_the_threshold(threshold):
    banding = Fuzzy(threshold=threshold).banding()
    assert banding.bands * banding.rows <= Fuzzy.lanes
    assert 1 - (1 - threshold**banding.rows) ** banding.bands >= 0.93


@pytest.mark.parametrize("seed", range(4))
def test_matching_equals_the_keep_first_rule_spelled_out(run, seed):
    rng = random.Random(seed)
    families = [words(f"{seed}-{n}", 130) for n in range(rng.choice([3, 40]))]
    texts = [" ".join(rng.choice(families)[(shift := rng.randrange(50)) : shift + 80]) for _ in range(400)]
    step = Fuzzy()
    banding, signatures = step.banding(), step.signatures(Encoded.of([Text(text, text) for text in texts]))
    survivors, expected = [], []
    for n, signature in enumerate(signatures):
        agree = signatures[survivors] == signature
        bands = agree[:, : banding.bands * banding.rows].reshape(-1, banding.bands, banding.rows)
        twins = np.flatnonzero(bands.all(axis=2).any(axis=1) & (agree.sum(axis=1) >= banding.least))
        if len(twins):
            expected.append((f"r{n}", f"r{survivors[twins[0]]}", agree[twins[0]].mean()))
        else:
            survivors.append(n)
    out = run(texts, steps="fuzzy", shard_size=rng.choice(["20KB", "1MB"]))
    assert [(row["id"], row["twin_id"], row["score"]) for row in removed(out)] == expected


@pytest.mark.parametrize(("shard_size", "workers"), [(2500, 1), (30_000, 3)])
def test_the_answer_does_not_depend_on_shards_or_workers(tmp_path, shard_size, workers):
    texts = mixed_texts(150)
    for n in range(3):
        write_jsonl(tmp_path / f"in/{n}.jsonl", texts[n * 50 : n * 50 + 50], prefix=f"{n}-")
    inline.curate([tmp_path / "in"], tmp_path / "whole")
    inline.curate(
        [tmp_path / "in"], tmp_path / "cut", inline.InlinePool(workers=workers), shard_size=shard_size
    )
    assert result(tmp_path / "cut") == result(tmp_path / "whole")
    assert {row["step"] for row in removed(tmp_path / "cut")} == {"exact", "fuzzy"}
    assert len(data_bytes(tmp_path / "cut").splitlines()) + len(removed(tmp_path / "cut")) == 150
