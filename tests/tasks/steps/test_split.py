import json
import random
from collections import Counter, defaultdict

import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import article, data_bytes, removed, result, words, write_jsonl
from reports import Warnings

from shardwise.flows import InputError, Recipe
from shardwise.flows.cli.verify import show_verification
from shardwise.infra.attempts import Death
from shardwise.infra.output.manifest import published_manifest
from shardwise.infra.output.writers import read_records

SHARES = {"validation": 0.3, "test": 0.2}


def pair(id, prompt, **fields):
    return {"id": str(id), "instruction": prompt, "output": article(f"answer {id}", 12), **fields}


def edited(prompt, rng, edits=1):
    changed = prompt.split()
    for _ in range(edits):
        changed[rng.randrange(len(changed))] = f"edit{rng.randrange(10**9)}{rng.choice(['', '!'])}"
    return " ".join(changed)


def related(count, seed=0, users=0):
    """New prompts among repeats, edits of edits, and one crowd that overflows its buckets."""
    rng, prompts = random.Random(seed), [article("crowd", 150)]
    for n in range(1, count):
        roll = rng.random()
        if roll < 0.5:
            prompts.append(article(f"{seed}-{n}", rng.choice([4, 150])))
        else:
            prompt = prompts[0] if roll < 0.7 else rng.choice(prompts)
            prompts.append(edited(prompt, rng, rng.choice([0, 1, 1])))
    return [pair(n, prompt, user=rng.randrange(users or 1)) for n, prompt in enumerate(prompts)]


def splits_of(out):
    """The split of each kept record, by its id."""
    entries = published_manifest(str(out)).data
    return {record["id"]: entry.split for entry in entries for record in read_records(str(out / entry.path))}


def split(tmp_path, records, name="out", observer=None, **options):
    source = write_jsonl(tmp_path / f"{name}.jsonl", records)
    inline.curate([source], tmp_path / name, observer=observer, steps={"split": SHARES | options})
    return splits_of(tmp_path / name)


def test_each_record_lands_in_one_split_with_its_bytes_and_in_its_order(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [article(n, 12) for n in range(3000)])
    out = tmp_path / "out"
    manifest = inline.curate([source], out, steps={"split": SHARES}, shard_size="128KB")

    found = splits_of(out)
    assert manifest.splits == Counter(found.values())
    assert manifest.splits == pytest.approx({"train": 1500, "validation": 900, "test": 600}, abs=90)
    lines = source.read_bytes().splitlines(keepends=True)
    assert data_bytes(out) == b"".join(sorted(lines, key=lambda line: found[json.loads(line)["id"]]))
    assert [entry.path for entry in manifest.data] == sorted(entry.path for entry in manifest.data)
    for data, places in zip(manifest.data, manifest.beside_data("places.parquet"), strict=True):
        ids = [record["id"] for record in read_records(str(out / data.path))]
        assert (places.split, pq.read_table(out / places.path)["id"].to_pylist()) == (data.split, ids)
    assert len(manifest.data) > 3
    assert manifest.format_version == 2
    show_verification(str(out))


def test_tables_and_all_output_formats_give_the_same_splits(tmp_path):
    records = related(200)
    table = pa.Table.from_pylist(records)
    kinds = {
        "kind": pa.array(["a", "b"] * 100).dictionary_encode(),
        "note": pa.array(["x"] * 200, pa.string_view()),
    }
    for name, column in kinds.items():
        table = table.append_column(name, column)
    pq.write_table(table, tmp_path / "in.parquet")
    expected = split(tmp_path, records)
    for format in "jsonl.gz", "jsonl.zst", "parquet":
        out = tmp_path / "table"
        manifest = inline.curate(
            [tmp_path / "in.parquet"], out, steps={"split": SHARES}, output_format=format
        )
        assert all(entry.path.endswith(format) for entry in manifest.data)
        assert splits_of(out) == expected
        show_verification(str(out))


def test_similar_prompts_stay_together_whatever_their_answers_and_layouts(tmp_path):
    rng, records = random.Random(0), []
    for n in range(60):
        long, short = article(n, 200), article(n + 1000, 3)
        for kind, prompt in [("long", long), ("short", short), ("signs", "?" * (n + 1))]:
            variants = [prompt, prompt.upper(), edited(prompt, rng) if kind == "long" else prompt]
            records += [pair(f"{kind}{n} {m}", variant) for m, variant in enumerate(variants)]
        chat = [{"role": "user", "content": long}, {"role": "assistant", "content": "Yes."}]
        write_jsonl(tmp_path / f"in/chat-{n}.jsonl", [{"id": f"long{n} chat", "messages": chat}])
    rng.shuffle(records)
    write_jsonl(tmp_path / "in/pairs.jsonl", records)
    inline.curate([tmp_path / "in"], tmp_path / "out", steps={"split": SHARES})

    families = defaultdict(set)
    for id, name in splits_of(tmp_path / "out").items():
        families[id.split()[0]].add(name)
    assert len(families) == 180
    assert all(len(names) == 1 for names in families.values())
    for kind in "long", "short", "signs":
        assert len(set().union(*(families[f"{kind}{n}"] for n in range(60)))) == 3


def test_formulas_stay_together_though_their_few_words_differ(tmp_path):
    records = []
    for n in range(30):
        rng = random.Random(n)
        formula = " ".join(f"(({rng.randrange(99)})) {rng.choice('+-*/')}" for _ in range(7))
        prompts = [f"Solve {formula}", f"Now solve {formula}", f"Solve {formula}".replace("(", "[")]
        records += [pair(f"{n} {m}", prompt) for m, prompt in enumerate(prompts)]
    found = split(tmp_path, records)
    assert len({(id.split()[0], name) for id, name in found.items()}) == 30
    assert len(set(found.values())) == 3


def test_a_chain_of_edits_stays_together_though_its_ends_differ(tmp_path):
    rng, records = random.Random(0), []
    for chain in range(20):
        prompt = article(chain, 200)
        for n in range(15):
            records.append(pair(f"{chain} {n}", prompt := edited(prompt, rng)))
    found = split(tmp_path, records)
    assert len({(id.split()[0], name) for id, name in found.items()}) == 20


def test_a_record_between_two_splits_follows_the_more_similar(tmp_path):
    records = []
    for n in range(40):
        shared = words(n, 300)
        first, second = shared + words(f"a{n}", 50), words(f"b{n}", 50) + shared
        prompts = {"first": first, "second": second, "between": second[25:] + first[300:303]}
        records += [pair(f"{name} {n}", " ".join(prompt)) for name, prompt in prompts.items()]
    found = split(tmp_path, records, threshold=0.8)
    assert any(found[f"first {n}"] != found[f"second {n}"] for n in range(40))
    assert all(found[f"between {n}"] == found[f"second {n}"] for n in range(40))


def test_one_question_about_different_pictures_is_spread_over_the_splits(tmp_path):
    records = [pair(n, "What is in this picture?", image=f"{n % 50}.png") for n in range(100)]
    found = split(tmp_path, records)
    assert len(set(found.values())) == 3
    assert all(found[str(n)] == found[str(n + 50)] for n in range(50))


def test_different_short_questions_about_one_picture_are_unrelated(tmp_path):
    found = split(tmp_path, [pair(n, f"Is it {n}?", image="same.png") for n in range(50)])
    assert len(set(found.values())) == 3


def test_groups_stay_together_however_their_value_is_stored(tmp_path):
    spellings = [int, float, str]
    records = [pair(n, article(n, 20), meta={"user": spellings[n % 3](n % 100)}) for n in range(300)]
    records += [pair(n, article(n, 20), meta={"user": [None, ""][n % 2]}) for n in range(300, 360)]
    found = split(tmp_path, records, observer=(observer := Warnings()), by="meta.user")
    assert all(found[str(n)] == found[str(n % 100)] for n in range(300))
    assert len({found[str(n)] for n in range(100)}) == len({found[str(n)] for n in range(300, 360)}) == 3
    assert any("missing, null or empty in 60 records" in text for text in observer)


def test_a_group_of_nan_is_no_group(tmp_path):
    users = pa.array([float("nan")] * 60)
    table = pa.table(
        {"id": list(map(str, range(60))), "text": [article(n, 20) for n in range(60)], "u": users}
    )
    pq.write_table(table, source := tmp_path / "in.parquet")
    inline.curate([source], tmp_path / "out", steps={"split": SHARES | {"by": "u"}})
    assert len(set(splits_of(tmp_path / "out").values())) == 3


def test_a_record_that_would_join_two_splits_is_removed_with_its_evidence(tmp_path):
    rng = random.Random(0)
    records = [pair(n, article(rng.randrange(400), 20), user=rng.randrange(150)) for n in range(600)]
    found = split(tmp_path, records, observer=(observer := Warnings()), by="user")

    for field in "user", "instruction":
        ties = {(records[int(id)][field], name) for id, name in found.items()}
        assert len(ties) == len(dict(ties))
    rows = removed(tmp_path / "out")
    assert len(found) + len(rows) == 600
    assert any(f"split removed {len(rows)} records" in text for text in observer)
    for row in rows:
        record, twin = records[int(row["id"])], records[int(row["twin_id"])]
        assert row["twin_id"] in found
        assert (twin["instruction"] == record["instruction"]) != (twin["user"] == record["user"])


@pytest.mark.parametrize("by", [None, "user"])
def test_nights_shards_and_deaths_change_no_split(tmp_path, by):
    records, steps = related(900, users=500), {"exact": {}, "split": SHARES | {"by": by}}
    out, before = tmp_path / "out", {}
    for night in range(3):
        write_jsonl(tmp_path / f"in/{night}.jsonl", records[300 * night : 300 * (night + 1)])
        old_files = set(out.glob("data/*"))
        inline.curate([tmp_path / "in"], out, pool := inline.InlinePool(), steps=steps)
        after = splits_of(out)
        assert before.items() < after.items()
        before = after
        assert old_files < set(out.glob("data/*"))
        assert sum(s.stop - s.start for a in pool.ran("split-assign") for s in a.spans) == 300

    deaths = iter(range(3))

    def kill(attempt):
        is_late = attempt.name.startswith("split-assign") and attempt.spans[0].start > 100
        return Death("memory", "out of memory") if is_late and next(deaths, None) is not None else None

    inline.curate([tmp_path / "in"], tmp_path / "fresh", steps=steps)
    pool = inline.InlinePool(kill)
    inline.curate([tmp_path / "in"], tmp_path / "small", pool, steps=steps, shard_size="32KB")
    assert result(tmp_path / "fresh") == result(tmp_path / "small") == result(out)
    for stage in "split-prompts-bucket", "split-prompts-settle", "split-symbols-settle", "write":
        assert len(pool.ran(stage)) > 1
    assert next(deaths, None) is None


def test_another_seed_or_share_scans_nothing_again(tmp_path):
    source, out = write_jsonl(tmp_path / "in.jsonl", [article(n, 12) for n in range(300)]), tmp_path / "out"

    def run(**options):
        inline.curate([source], out, pool := inline.InlinePool(), steps={"split": SHARES | options})
        show_verification(str(out))
        return splits_of(out), pool

    (first, _), (seeded, pool), (no_test, _) = run(), run(seed=1), run(test=0)
    assert not pool.ran("scan")
    assert seeded != first
    assert no_test == {id: "train" if name == "test" else name for id, name in first.items()}

    manifest = inline.curate([source], out, steps="exact")
    assert (manifest.format_version, manifest.splits) == (1, {})
    assert data_bytes(out) == source.read_bytes()


def test_a_split_far_from_its_share_is_warned_of(tmp_path):
    split(tmp_path, [pair(n, "Hello") for n in range(200)], observer=(observer := Warnings()))
    assert sum("got 0 of 200 records" in text for text in observer) == 2


def test_a_field_that_no_record_has_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"split: .*'usr'"):
        split(tmp_path, related(5), by="usr")


@pytest.mark.parametrize("options", [{"validation": 0.5, "test": 0.5}, {"validation": 5}, {"test": -0.1}])
def test_impossible_shares_are_refused(options):
    with pytest.raises((InputError, ValueError), match=r"validation|test"):
        Recipe(inputs=["in"], output="out", steps={"split": options})
