"""The `extract` step in whole runs."""

import csv
import gzip
import importlib.metadata
import json

import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import SHARED, data_bytes, kept, kept_ids, rejected, removed, result, write_jsonl
from crawls import crawl, page, prose, response, warc_record
from reports import Report, Warnings
from tokenizers import Tokenizer, models, pre_tokenizers

from shardwise.flows import Recipe
from shardwise.flows.cli.why import show_why
from shardwise.flows.trial import run_trial
from shardwise.infra.attempts import Death
from shardwise.infra.errors import DamagedSource, InputError
from shardwise.infra.formats.pages import html as html_format
from shardwise.loader import Records, Tokens
from shardwise.tasks.steps.extract import extractors

pytest.importorskip("resiliparse")

TEXTS = [prose(n) for n in range(12)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def texts(out):
    return [record["text"] for record in Records(str(out))]


def tally(manifest):
    return next(step.tally for step in manifest.steps if step.name == "extract")


@pytest.mark.parametrize("extractor", ["resiliparse", "trafilatura"])
def test_pages_become_their_main_text(tmp_path, out, extractor):
    source = saved(tmp_path / "a.warc.gz", crawl([prose(0) * 3]) + response("<html><script>a</script>", 1))
    steps = {"extract": {"extractor": extractor}}
    manifest = inline.curate([source], out, observer=(warnings := Warnings()), steps=steps)
    fields = {"id": "<urn:0>", "url": "https://site0.example/", "date": "2025-01-01T00:00:00Z"}
    assert kept(out) == [fields | {"text": prose(0) * 3}]
    assert [(row["record"], row["step"], row["reason"]) for row in removed(out)] == [
        (2, "extract", "no main text")
    ]
    assert (manifest.counts.read, tally(manifest)["not a page: requests"]) == (2, 1)
    assert any("not pages: requests 1." in warning for warning in warnings)


@pytest.mark.parametrize("extractor", ["resiliparse", "trafilatura"])
def test_a_lone_surrogate_costs_one_character(tmp_path, out, extractor):
    source = saved(tmp_path / "a.jsonl", json.dumps({"html": page(f"{prose(0) * 3} \ud800 é")}))
    inline.curate(
        [source], out, observer=(warnings := Warnings()), steps={"extract": {"extractor": extractor}}
    )
    assert texts(out) == [f"{prose(0) * 3} \ufffd é"]
    assert any("U+FFFD" in warning for warning in warnings)


def test_results_and_counts_do_not_depend_on_shard_size(tmp_path):
    source, seen = saved(tmp_path / "a.warc.gz", crawl([*TEXTS, "", *TEXTS[:3]])), []
    for size in None, 3000:
        manifest = inline.curate(
            [source], out := tmp_path / f"{size}", steps="extract,exact", shard_size=size
        )
        seen.append((result(out), tally(manifest)))
        assert texts(out) == TEXTS
    assert seen[0] == seen[1]
    assert tally(manifest)["not a page: requests"] == 16


def test_only_the_survey_and_the_scan_decode_pages(tmp_path, out, monkeypatch):
    decoded, decode = [], html_format.decode
    monkeypatch.setattr(html_format, "decode", lambda *given: decoded.append(1) or decode(*given))
    inline.curate([saved(tmp_path / "a.warc", crawl(TEXTS))], out, steps="extract,pii,exact")
    assert texts(out) == TEXTS
    assert len(decoded) == 2 * len(TEXTS)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_folder_of_everything(tmp_path, out, format):
    folder, plain = tmp_path / "raw", "a < b\nand <b> stays"
    saved(folder / "1.warc.gz", crawl(TEXTS[:1]))
    saved(folder / "2.htm", page(TEXTS[1]))
    write_jsonl(folder / "3.jsonl", [{"html": page(TEXTS[2]), "year": 2024}])
    pq.write_table(pa.table({"html": [page(TEXTS[3]).encode()], "year": [2023]}), folder / "4.parquet")
    with (folder / "5.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["html", "site"], [page(TEXTS[4]), "e"]])
    saved(folder / "6.warc.wet.gz", warc_record("conversion", plain.encode()))
    saved(folder / "7.txt", "A line.\n")
    saved(folder / "8.warc", warc_record("warcinfo", b"a") + response("", status=404))
    saved(folder / "9.html", "")
    saved(folder / "style.css", "p {}")
    manifest = inline.curate(
        [folder], out, observer=(warnings := Warnings()), steps="extract,pii,fuzzy", output_format=format
    )
    records = list(Records(str(out)))
    assert [record["text"] for record in records] == [*TEXTS[:5], plain, "A line."]
    assert [record.get("year") for record in records[2:4]] == [2024, 2023]
    assert not any("html" in record for record in records)
    assert tally(manifest)["not a page: errors"] == 1
    assert any("passed on 2 records unchanged" in warning for warning in warnings)
    if format == "parquet":
        assert pq.read_schema(next(out.glob("data/*"))).field("text").type == pa.string()


def test_without_the_step_a_folder_is_read_as_before(tmp_path, out):
    saved(tmp_path / "raw/a.warc", crawl(TEXTS[:1]))
    saved(tmp_path / "raw/b.html", page(TEXTS[1]))
    saved(tmp_path / "raw/c.md", "Notes")
    write_jsonl(tmp_path / "raw/d.jsonl", [{"html": page(TEXTS[2]), "text": "old"}])
    assert len(inline.curate([tmp_path / "raw"], out, steps=[]).skipped) == 3
    assert texts(out) == ["old"]
    inline.curate([tmp_path / "raw"], out, observer=(warnings := Warnings()), steps="extract")
    assert sorted(texts(out)) == TEXTS[:3]
    assert any("replaced the field 'text' that 1 record" in warning for warning in warnings)


def test_other_fields_keep_their_bytes(tmp_path, out):
    html = json.dumps(page(TEXTS[0], "<!--" + "x" * 5000 + "-->"))
    source = saved(tmp_path / "a.jsonl", f'{{"n": 1.50, "html": {html}, "s": "\\u00e9"}}\n{{"html": null}}\n')
    inline.curate([source], out, steps="extract")
    assert data_bytes(out).decode() == f'{{"n": 1.50, "s": "\\u00e9","text":"{TEXTS[0]}"}}\n'
    assert [row["reason"] for row in rejected(out)] == ["no text: html is null"]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("field", "record", "rest"),
    [
        ("text", {"text": page(TEXTS[0])}, {}),
        ("body", {"body": page(TEXTS[0]) + "\U0001f600", "n": 1}, {"n": 1}),
        ("page.html", {"page": {"html": page(TEXTS[0]), "n": 1}}, {"page": {"n": 1}}),
    ],
    ids=["text", "body", "nested"],
)
def test_the_field_can_be_named(tmp_path, out, kind, field, record, rest):
    source = write_jsonl(tmp_path / "a.jsonl", [record])
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist([record]), source := tmp_path / "a.parquet")
    inline.curate([source], out, steps={"extract": {"field": field}})
    (found,) = Records(str(out))
    assert found.pop("text").startswith(TEXTS[0])
    assert found == rest


def test_a_source_without_the_field_is_refused_unless_its_text_is_named(tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", [{"content": "<b> is bold"}])
    with pytest.raises(InputError, match=r"no text in the field 'html'.*content.*extract\.field"):
        inline.curate([source], out, steps="extract")
    warc = saved(tmp_path / "b.warc", crawl(TEXTS[:1]))
    inline.curate([source, warc], out, steps="extract,exact", text_field="content")
    assert [record.get("content") or record["text"] for record in kept(out)] == ["<b> is bold", TEXTS[0]]


def test_fields_that_repeat_the_page_or_are_named_with_it_are_masked(tmp_path, out):
    title, note = "Write to ann@mail.org today", "Or else write to bob@mail.org"
    source = write_jsonl(tmp_path / "a.jsonl", [{"html": page(title), "title": title, "note": note}])
    inline.curate([source], out, steps="extract,pii,exact", text_field=["html", "note"])
    masked = "Write to <EMAIL> today"
    assert kept(out) == [{"title": masked, "note": "Or else write to <EMAIL>", "text": masked}]


def test_earlier_steps_see_the_pages_and_nothing_shows_html_or_addresses(tmp_path, out, capsys):
    pages = [f"{TEXTS[n]} Write to ann&#64;mail.org." for n in (0, 1, 2, 2)] + ["Ask ann&#64;<b>mail.org</b>"]
    steps = {
        "where": {"condition": "url != 'https://site0.example/'"},
        "urls": {"block": [str(saved(tmp_path / "block.txt", "site1.example\n"))]},
        "extract": {},
        "quality": {"rules": ["fineweb"]},
        "pii": {},
        "exact": {},
    }
    inline.curate([saved(tmp_path / "a.warc", crawl(pages))], out, steps=steps)
    assert texts(out) == [f"{TEXTS[2]} Write to <EMAIL>."]
    assert [row["step"] for row in removed(out)] == ["where", "urls", "exact", "quality"]
    for n in range(5):
        show_why(str(out), f"<urn:{n}>")
    for shown in Report(out).text, capsys.readouterr().out:
        assert "Ask <EMAIL>" in shown
        assert "mail.org" not in shown
        assert "DOCTYPE" not in shown


@pytest.mark.parametrize(
    "death", [Death("crash", "SIGSEGV"), Death("timeout", "timed out")], ids=lambda d: d.kind
)
def test_a_page_that_kills_the_parser_is_rejected_alone(tmp_path, out, monkeypatch, death):
    class Killed(BaseException):
        pass

    class Pool(inline.InlinePool):
        def wait(self):
            attempt = self._waiting[0]
            try:
                return super().wait()
            except Killed:
                self._waiting[:] = [other for other in self._waiting if other is not attempt]
                return [inline.AttemptResult(attempt, death, None)]

    def extract(html, real=extractors.load("resiliparse")):  # noqa: B008
        if "poison" in html:
            raise Killed
        return real(html)

    monkeypatch.setattr(extractors, "load", lambda name: extract)
    source = saved(tmp_path / "a.warc.gz", crawl([*TEXTS[:3], "poison", *TEXTS[3:]]))
    manifest = inline.curate([source], out, Pool(), steps="extract")
    assert texts(out) == TEXTS
    assert [row["record"] for row in rejected(out)] == [4]
    assert tally(manifest)["not a page: requests"] == 13


def test_a_page_that_the_parser_refuses_is_rejected(tmp_path, out, monkeypatch):
    monkeypatch.setattr(extractors, "load", lambda name: lambda html: str(int(html)))
    inline.curate([write_jsonl(tmp_path / "a.jsonl", [{"html": "1"}, {"html": "a"}])], out, steps="extract")
    assert texts(out) == ["1"]
    assert [row["reason"] for row in rejected(out)] == ["resiliparse failed on it (ValueError)"]


def test_a_warc_that_is_cut_short_stops_the_run_or_is_left_out(tmp_path, out):
    sources = [saved(tmp_path / "a.warc", crawl(TEXTS)[:-50]), saved(tmp_path / "b.warc", crawl(TEXTS[:1]))]
    with pytest.raises(DamagedSource, match="after page 11, it is cut short"):
        inline.curate(sources, out, steps="extract")
    manifest = inline.curate(sources, out, steps="extract", read={"skip_damaged": True})
    assert [bool(source.damaged) for source in manifest.sources] == [True, False]
    assert kept_ids(out) == ["<urn:0>"]


def test_a_trial_reads_each_sample_as_its_source(tmp_path, out):
    saved(tmp_path / "raw/a.warc.gz", crawl([*TEXTS, ""]))
    saved(tmp_path / "raw/b.wet", warc_record("conversion", b"Hello"))
    write_jsonl(tmp_path / "raw/c.jsonl", [{"body": page(TEXTS[0])}])
    steps = {"extract": {"field": "body"}, "exact": {}}
    forecast = run_trial(Recipe(inputs=[tmp_path / "raw"], output=out, steps=steps), None, Warnings())
    assert forecast.fates == {"extract": 1, "exact": 1, "rejected": 0, "kept": 13}


def test_what_cannot_work_is_refused_before_the_run(tmp_path, out, monkeypatch):
    source = saved(tmp_path / "a.html", page("a"))
    with pytest.raises(InputError, match="extract and messages"):
        inline.curate([source], out, steps="extract,messages")

    def missing(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", missing)
    with pytest.raises(InputError, match=r"needs resiliparse.*pip install '\.\[html\]'"):
        inline.curate([source], out, steps="extract")


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data")
def test_real_crawls(out):
    manifest = inline.curate([SHARED / "data/warc"], out, steps="extract")
    assert [source.counts.read for source in manifest.sources] == [1, 22, 16, 16, 1, 1, 1]
    assert (manifest.counts.rejected, tally(manifest)["not a page: revisits"]) == (0, 123)
    assert not any("\ufffd" in text or "</" in text for text in texts(out))


def test_the_text_is_tokenized(tmp_path, out):
    words = {word: n for n, word in enumerate(["[UNK]", "</s>", *sorted(set(TEXTS[0].split()))])}
    tokenizer = Tokenizer(models.WordLevel(words, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(file := str(tmp_path / "tokenizer.json"))
    steps = {"extract": {}, "tokenize": {"tokenizer": file}}
    inline.curate([saved(tmp_path / "a.warc", crawl(TEXTS[:1]))], out, steps=steps)
    assert Tokens(str(out))[0].tolist() == [words[word] for word in (*TEXTS[0].split(), "</s>")]
