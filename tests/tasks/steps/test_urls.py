"""The `urls` step in whole runs. test_urls_entries.py has the spellings of URLs and of lines."""

import gzip
import random
import tempfile
import tracemalloc
from urllib.parse import urlsplit

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from inline import InlinePool, curate
from reports import Report, Warnings

from shardwise.flows import InputError, Recipe
from shardwise.flows.recipe.loading import build_recipe
from shardwise.flows.trial import run_trial
from shardwise.infra import storage
from shardwise.infra.budget import Budget
from shardwise.infra.shards import Job, Span
from shardwise.tasks.steps.urls import indexing, keys, search
from shardwise.tasks.steps.urls.addresses import parse_url
from shardwise.tasks.steps.urls.lists import find_lists, read_entries

LIST = "# Sites\nexample.com\n\nbücher.example\nhttps://Forum.org/ann/\n"
URLS = ["http://a.example.com/x", "http://notexample.com", "http://www.forum.org/ann/1", "http://forum.org/"]


def pages(folder, urls, name="in.jsonl"):
    return corpora.write_jsonl(
        folder / name, [{"id": str(n), "text": "t", "url": u} for n, u in enumerate(urls)]
    )


def save(path, content=LIST):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def blocking(block, **options):
    return {"urls": {"block": block, **options}}


def reasons(out):
    return {row["id"]: row["reason"] for row in corpora.removed(out)}


def read(block):
    lists = find_lists([str(block)])
    warnings = list(lists.warnings)
    entries = [e for file in lists.files for e in read_entries(file, warnings.append, storage.no_progress)]
    return entries, warnings


def indexed(block, folder, batch_bytes=1 << 20):
    stage = indexing.index_stage("key", find_lists([str(block)]).files, Budget(10**9, 1, 10**9))
    (result,) = stage.work(Job([Span(stage.extents[0], 0, 1)], batch_bytes, str(folder)))
    return search.Index(str(folder), result.path_lengths, lambda: None)


def test_the_audit_names_the_line_and_a_night_indexes_only_a_changed_list(tmp_path):
    block, out = save(tmp_path / "list"), tmp_path / "out"
    pages(tmp_path / "in", URLS)
    manifest = curate(tmp_path / "in", out, observer=(warnings := Warnings()), steps=blocking(block))
    assert reasons(out) == {
        "0": f"listed domain example.com ({block}:2)",
        "2": f"listed URL prefix https://Forum.org/ann/ ({block}:5)",
    }
    assert (manifest.steps[0].tally, list(warnings)) == ({"entries": 3}, [])
    assert "listed domain" in Report(out).text

    corpora.write_jsonl(
        tmp_path / "in/new.jsonl", [{"id": "new", "text": "t", "url": "xn--bcher-kva.example"}]
    )
    curate(tmp_path / "in", out, pool := InlinePool(), steps=blocking(block))
    assert (len(pool.ran("urls-index")), len(pool.ran("check")), len(pool.ran("scan"))) == (0, 0, 1)
    assert corpora.kept_ids(out) == ["1", "3"]

    save(block, "notexample.com")
    curate(tmp_path / "in", out, steps=blocking(block))
    assert corpora.kept_ids(out) == ["0", "2", "3", "new"]


def covers(line, url):
    """The plain reference, for hosts and paths in lower-case ASCII."""
    page = urlsplit(url)
    if "/" not in line:
        return f".{page.hostname}".endswith(f".{line}")
    prefix = line.removeprefix("https://").removeprefix("www.")
    return (page.hostname.removeprefix("www.") + (page.path or "/")).startswith(prefix)


@pytest.mark.parametrize("hash_bits", [64, 3])
def test_it_finds_the_first_line_that_a_plain_reference_finds_even_if_hashes_collide(
    tmp_path, monkeypatch, hash_bits
):
    for module in indexing, search:
        monkeypatch.setattr(module, "hash_rules", lambda rules: keys.hash_rules(rules) << (64 - hash_bits))
    monkeypatch.setattr(indexing, "_CHARACTERS_AT_ONCE", 200)
    monkeypatch.setattr(search, "_RULES_AT_ONCE", 50)
    rng = random.Random(hash_bits)

    def host():
        labels = rng.choices(["a", "b", "ab", "ba", "a-b"], k=rng.choice([1, 2, 2, 2, 2, 3, 3]))
        return rng.choice(["", "", "www."]) + ".".join([*labels, rng.choice(["com", "org", "co"])])

    def path():
        return "/" + "".join(rng.choices("ab/", k=rng.randrange(5)))

    lines = [host() for _ in range(25)] + [rng.choice(["", "https://"]) + host() + path() for _ in range(150)]
    lines = rng.choices(lines, k=250)
    urls = [f"http://{rng.choice(['', 'ann@'])}{host()}{rng.choice(['', ':81'])}{path()}" for _ in range(400)]
    index = indexed(save(tmp_path / "list", "\n".join(lines)), tmp_path / "index", batch_bytes=500)
    found = {urls[n]: (m.line, m.entry) for n, m in index.search(list(map(parse_url, urls))).items()}
    expected = {u: (n, line) for u in urls for n, line in list(enumerate(lines, 1))[::-1] if covers(line, u)}
    assert found == expected
    assert 50 < len(found) < 350
    assert {"/" in line for _, line in found.values()} == {True, False}


def test_memory_does_not_grow_with_the_list(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "_CHARACTERS_AT_ONCE", 5000)
    monkeypatch.setattr(indexing, "_MOST_FILTER_WORDS", 100)
    monkeypatch.setattr(indexing, "_MOST_BUCKETS", 100)

    def peak(count):
        entries = ((n, f"site{n}.com", f"site{n}.com") for n in range(count))
        monkeypatch.setattr(indexing, "read_entries", lambda *arguments: entries)
        tracemalloc.start()
        index = indexed(save(tmp_path / "list"), tmp_path / str(count), batch_bytes=50_000)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert index.search([parse_url(f"site{count - 1}.com")])[0].line == count - 1
        return most

    assert peak(10_000) + 200_000 > peak(50_000)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(LIST.encode("utf-8-sig"), id="bom"),
        pytest.param(LIST.replace("\n", "\r\n").encode("utf-16"), id="utf-16 crlf"),
        pytest.param(LIST.replace("\n", "\r").encode(), id="cr"),
        pytest.param(gzip.compress(LIST.strip().encode()), id="gzip"),
    ],
)
def test_a_list_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(save(tmp_path / "saved", content)) == read(save(tmp_path / "clean"))


def test_a_folder_of_categories_is_read_and_all_that_is_left_out_is_named(tmp_path):
    files = {
        "domains": f"a.com\nnot a domain\n{'x' * 20_000}.com\nb.com\n",
        "domains.bak": "c.com",
        "domains.db": bytes(12) + b"b1\x05\0\t" + bytes(999),
        "empty": "# Nothing yet\n",
        "README": "About these lists",
        "urls": "site.com/path\n",
        "usage": "black\n",
    }
    for name, content in files.items():
        save(tmp_path / "adult" / name, content)
    entries, warnings = read(tmp_path)
    assert [entry[:2] for entry in entries] == [(1, "a.com"), (4, "b.com"), (1, "site.com/path")]
    expected = [
        "domains.bak",
        "line 2 ('not a domain'), line 3",
        "db is no list",
        "empty lists nothing",
        "'black'",
    ]
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "lists nothing"),
        (b"domain,kind\na.com,adult\n", r"no line of .* line 1 \('domain,kind'\)"),
        (gzip.compress(LIST.encode())[:-9], "is damaged"),
        (b"PK\x03\x04" + bytes(99), "unpack it"),
    ],
)
def test_a_list_that_cannot_be_used_is_refused(tmp_path, content, message):
    block = tmp_path / "list" if content is None else save(tmp_path / "list", content)
    with pytest.raises(InputError, match=f"urls.block.*{message}"):
        curate(pages(tmp_path, URLS), tmp_path / "out", steps=blocking(block))


def test_the_step_needs_a_list_and_its_field(tmp_path):
    with pytest.raises(InputError, match=r"urls\.block is missing"):
        build_recipe(None, {"inputs": "in", "output": "out", "steps": "urls"})
    with pytest.raises(InputError, match="did you mean 'url'"):
        curate(pages(tmp_path, URLS), tmp_path / "out", steps=blocking(save(tmp_path / "list"), field="uri"))


def test_what_cannot_be_checked_is_kept_and_every_run_warns_of_it(tmp_path):
    source = pages(tmp_path, ["example.com", None, "", 7, ["example.com"], "n/a"])
    steps = blocking(save(tmp_path / "list", "example.com\n<b>\n"))
    for _ in range(2):
        curate(source, tmp_path / "out", observer=(warnings := Warnings()), steps=steps)
        assert corpora.kept_ids(tmp_path / "out") == list("12345")
        assert "left out 1 line" in warnings[0]
        assert "2 records without a URL and 3 records with an unreadable URL" in warnings[1]


def test_a_nested_column_and_two_lists_within_the_smallest_budget(tmp_path):
    rows = [{"id": str(n), "text": "t", "meta": {"url": url}} for n, url in enumerate(URLS)]
    pq.write_table(pa.Table.from_pylist(rows), source := tmp_path / "in.parquet")
    first, second = (
        save(tmp_path / "z", "\n\n*.Example.com"),
        save(tmp_path / "a", "a.example.com\nforum.org"),
    )
    curate(source, tmp_path / "out", steps=blocking([first, second], field="meta.url"), memory="1GB")
    forum = f"listed domain forum.org ({second}:2)"
    assert reasons(tmp_path / "out") == {
        "0": f"listed domain *.Example.com ({first}:3)",
        "2": forum,
        "3": forum,
    }


def test_a_list_and_its_index_on_s3(tmp_path, bucket):
    storage.write_bytes(f"{bucket}/lists/a.gz", gzip.compress(LIST.encode()))
    index = indexed(f"{bucket}/lists/*.gz", f"{bucket}/index")
    assert {n: match.line for n, match in index.search(list(map(parse_url, URLS))).items()} == {0: 2, 2: 5}


def test_a_trial_does_not_scale_the_index_up_with_the_input(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = pages(tmp_path, URLS * 2500)
    block = save(tmp_path / "list", LIST + "# Padding makes the filter take its full 8 MB.\n" * 25_000)
    forecast = run_trial(
        Recipe(inputs=source, output=tmp_path / "out", steps=blocking(block)), 30_000, Warnings()
    )
    assert forecast.fates["urls"] == pytest.approx(5000, rel=0.25)
    assert 8e6 < forecast.work_bytes < 16e6
