import gzip
import html.parser
import json
import subprocess
import sys
import tempfile

import corpora
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import article
from inline import InlinePool, curate
from typer.testing import CliRunner

from shardwise.flows import InputError, Recipe, ShardwiseError
from shardwise.flows.cli import app
from shardwise.flows.flow import run_stages
from shardwise.flows.observer import Observer
from shardwise.flows.recipe_file import build_recipe
from shardwise.flows.run import open_run
from shardwise.flows.trial import run_trial, show_trial
from shardwise.flows.why import show_why
from shardwise.tasks import digest
from shardwise.tasks.excerpts import differences
from shardwise.tasks.filters.items import list_benchmarks
from shardwise.tasks.peeking import peek


class Report(html.parser.HTMLParser):
    def __init__(self, out):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.source = (out / "report.html").read_text()
        self.feed(self.source)
        self.text = "".join(text for _, text in self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_endtag(self, tag):
        self.tags.append("/")

    def handle_data(self, text):
        self.texts.append((self.tags[-1] if self.tags else "", text))

    def within(self, tag):
        return [text.strip() for name, text in self.texts if name == tag]


class Warnings(Observer, list):
    def __bool__(self):
        return True

    def warn(self, text):
        self.append(text)


def near_copy(text, word):
    words = text.split()
    return " ".join([*words[:50], word, *words[51:]])


def test_the_report_shows_the_evidence(tmp_path):
    texts = [article(1), near_copy(article(1), "changed"), *["popular page"] * 6, "x", article(2)]
    good = corpora.write_jsonl(tmp_path / "good.jsonl", [article(3)], "g")
    bad = corpora.write_jsonl(tmp_path / "bad.jsonl", [*texts, {"id": "none"}])
    steps = {"quality": {"rules": [], "min_characters": 2}, "exact": {}, "fuzzy": {}}
    curate([good, bad], tmp_path / "out", observer=(warnings := Warnings()), steps=steps)
    report = Report(tmp_path / "out")
    assert warnings == [f"{bad} lost 8 of its 11 records (73%); 5 were removed by exact"]
    assert (report.within("del"), report.within("ins")) == ([article(1).split()[50]], ["changed"])
    for expected in (
        "4 of 12 records kept",
        "bad.jsonl lost 8",
        "1 quality: min_characters measured 1 r8 (bad.jsonl:9)x",
        "1 rejected: no text: text is missing",
        "5 removed as its copies r2 (bad.jsonl:3)popular page",
        "fuzzy-settle",
    ):
        assert expected in report.text
    assert report.tags.count("svg") == 2


def test_record_text_stays_text(tmp_path):
    hostile = "</pre></style><script>alert(1)</script><img src=x onerror=alert(1)>\"'\x1b\u202e\ud800"
    texts = [f"{hostile} {article(1)}", f"{hostile * 2} {article(1)}", hostile, hostile]
    lines = [json.dumps({"id": hostile, "text": text}) for text in texts]
    (source := tmp_path / "<img src=x>.jsonl").write_text("\n".join([*lines, hostile[:-3]]))
    curate(source, tmp_path / "out")
    report = Report(tmp_path / "out")
    assert hostile[:-3] in report.text
    assert not {"script", "img", "link", "a"} & set(report.tags)
    assert not {"src", "href", "onerror"} & report.attributes


def test_with_pii_nothing_shown_leaks(tmp_path, capsys):
    mail, out = "jane.roe@mail.org", tmp_path / "out"
    page = f"{mail} {article(1, 45)} 93.184.216.34 {article(2)}"
    split_by_the_cut = [f"{'x ' * n}{mail}" for n in range(192, 201)]
    texts = [page, page, near_copy(page, mail), mail.replace("@", "\x00@"), *split_by_the_cut * 2]
    source = corpora.write_jsonl(tmp_path / "in.jsonl", [*texts, {"note": mail}])
    with source.open("a") as file:
        file.writelines(f'{{"text": "{"x" * n} {mail} and more\n' for n in range(170, 189))
    steps = {"clean": {}, "quality": {"rules": [], "min_characters": 20}, "pii": {}, "exact": {}, "fuzzy": {}}
    curate(source, out, steps=steps, read={"max_rejected": 1})
    for line in range(1, len(texts) + 21):
        show_why(str(out), f"in.jsonl:{line}")
    for shown in capsys.readouterr().out, Report(out).text, json.dumps(corpora.rejected(out)):
        assert "<EMAIL>" in shown
        assert "jane" not in shown
        assert "184.216" not in shown


def test_the_report_is_bounded_and_its_counts_are_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(digest, "_ROWS_AT_ONCE", 100)
    monkeypatch.setattr(digest, "_CANDIDATES", 20)
    for n in range(60):
        texts = [article(f"{n}-{m}", 150) for m in range(5)]
        corpora.write_jsonl(
            tmp_path / f"in/{n}.jsonl", [*texts, *texts, *(near_copy(t, "x") for t in texts), "hit"]
        )
    curate(tmp_path / "in", tmp_path / "out", observer=(warnings := Warnings()))
    report = Report(tmp_path / "out")
    assert len(report.source) < 60_000
    assert "59 removed as its copies" in report.text
    assert len(warnings) == 6
    scores = sorted(row["score"] for row in corpora.removed(tmp_path / "out") if row["step"] == "fuzzy")
    assert [text for text in report.within("b") if "removed at" in text] == [
        f"removed at {s:.3f}" for s in scores[:5]
    ]


def test_a_twin_in_last_nights_packed_source_is_shown_without_unpacking_it(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for night, text in enumerate([article(1), near_copy(article(1), "changed")]):
        (folder / f"{night}.jsonl.gz").write_bytes(gzip.compress(json.dumps({"text": text}).encode()))
        curate(folder, tmp_path / "out", pool := InlinePool())
        assert [len(order.spans) for order in pool.ran("unpack")] == [1]
        assert len(pool.ran("report")) == night  # with nothing removed, it is not worth a task
    assert Report(tmp_path / "out").within("del") == [article(1).split()[50]]


def test_trouble_with_the_examples_does_not_stop_publishing(tmp_path):
    pool = InlinePool(lambda order: ShardwiseError("no luck") if order.name.startswith("report") else None)
    source = corpora.write_jsonl(tmp_path / "in.jsonl", ["a", "a"])
    assert curate(source, tmp_path / "out", pool, warnings := Warnings()).counts.kept == 1
    assert "no luck" in warnings[0]
    assert "1 of 2 records kept" in Report(tmp_path / "out").text


def test_a_late_difference_is_found():
    runs = differences(*(f"{article(1, 9000)} 第{word}章 {article(2, 9000)}" for word in "一二"))
    assert [run for run in runs if run[0] != run[1]] == [("一", "二")]
    assert sum(len(left) for left, _ in runs) < 1000


@pytest.mark.parametrize("name", ["dedup", "web", "chat"])
def test_a_printed_recipe_is_the_recipe(tmp_path, name):
    (copy := tmp_path / "mine.yaml").write_text(CliRunner().invoke(app, ["recipe", name]).stdout)
    flags = {"inputs": "a", "output": "b"}
    assert build_recipe(str(copy), flags) == build_recipe(name, flags)


def test_the_chat_recipe_keeps_a_short_answer(tmp_path):
    records = [{"id": answer, "instruction": "Six times seven?", "output": answer} for answer in ("42", "{}")]
    source = corpora.write_jsonl(
        tmp_path / "in.jsonl", [*records, {"id": "-", "instruction": "", "output": " "}]
    )
    curate(source, tmp_path / "out", steps=build_recipe("chat", {"inputs": "a", "output": "b"}).steps)
    assert corpora.kept(tmp_path / "out") == records


def test_steps_load_nothing_until_they_run():
    heavy = "{'numba', 'ftfy', 'fasttext', 'shardwise.tasks.filters.personal'}"
    code = f"import sys, shardwise.tasks.steps; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def inline(recipe):
    with open_run(recipe, Observer()) as run:
        return run_stages(run, InlinePool())


def test_a_trial_foresees_the_run_and_leaves_the_output_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    chance, folder, out = np.random.default_rng(0), tmp_path / "in", tmp_path / "out"

    def texts(count, share):
        return [article(chance.random(), 8 if chance.random() < share else 12) for _ in range(count)]

    # All that this source loses is in its second half.
    corpora.write_jsonl(folder / "a.jsonl", texts(10_000, 0) + texts(10_000, 1))
    pq.write_table(pa.table({"text": texts(5000, 0.1)}), folder / "b.parquet", row_group_size=500)
    (folder / "c.txt.gz").write_bytes(gzip.compress("\n".join(texts(3000, 0.9)).encode()))
    corpora.write_jsonl(folder / "d.jsonl", texts(2, 0))
    steps = {"quality": {"rules": [], "min_characters": 70}, "exact": {}}
    manifest = inline(recipe := Recipe(inputs=folder, output=out, steps=steps, memory="2GB"))
    before = {file: file.stat().st_mtime_ns for file in out.rglob("*")}

    forecast = run_trial(recipe, 600_000, inline)
    assert {file: file.stat().st_mtime_ns for file in out.rglob("*")} == before
    assert forecast.sampled < manifest.counts.read / 3
    assert forecast.fates["kept"] == pytest.approx(manifest.counts.kept, rel=0.1)
    assert forecast.fates["quality"] == pytest.approx(manifest.counts.removed, rel=0.1)
    assert forecast.output_bytes == pytest.approx(sum(entry.size for entry in manifest.files()), rel=0.2)
    assert "from 4 sources" in Report(forecast.report.parent).text
    assert not list(tmp_path.glob("shardwise-sample-*"))


def test_a_trial_meets_bad_input_as_the_run_would(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("shardwise.flows.trial.execute", lambda recipe, observer, verbose: inline(recipe))
    lines = "".join(json.dumps({"text": article(n, 20)}) + "\n" for n in range(5000))
    (cut := tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(lines.encode())[:-100])
    (broken := tmp_path / "broken.jsonl").write_text('{"text": "a"}\n' * 60 + '{"text": "b"\n' * 40)

    def trial(**settings):
        recipe = Recipe(inputs=[cut, broken], output=tmp_path / "out", memory="2GB", **settings)
        show_trial(recipe, None, False)

    with pytest.raises(ShardwiseError, match=f"{cut} is damaged"):
        trial()
    with pytest.raises(InputError, match=f"the sample of {broken}: --text-field body"):
        trial(read={"skip_damaged": True}, text_field="body")
    trial(read={"skip_damaged": True}, scheduler="tcp://127.0.0.1:8786", workers=64)  # never contacted
    shown = capsys.readouterr().out
    assert "with 64 workers" in shown
    assert "More than read.max_rejected (10%)" in shown


def test_the_head_of_a_stream_knows_its_share(tmp_path):
    noise = np.random.default_rng(0).bytes(6 << 20).hex()
    lines = "".join(f'{{"text": "{noise[at : at + 1000]}"}}\n' for at in range(0, len(noise), 1000)).encode()
    (file := tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    with peek(list_benchmarks([str(file)])[0], 2 << 20) as opened:
        assert opened.share < 0.7
        assert opened.reader.extent()[1] / opened.share == pytest.approx(len(lines), rel=0.15)
