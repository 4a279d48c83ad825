import gzip
import json

import corpora
from corpora import article
from inline import InlinePool, curate
from reports import Report, Warnings

from shardwise.flows import ShardwiseError
from shardwise.flows.cli.why import show_why
from shardwise.tasks.report import copies, totals
from shardwise.tasks.report.comparing import differences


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
        "1 quality: characters below 2",
        "measured 1 r8 (bad.jsonl:9)x",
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
    assert hostile[:-3] + r"\x1b\u202e\ud800" in report.within("pre")
    assert not set(hostile[-3:]) & set(report.source)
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
    monkeypatch.setattr(totals, "_ROWS_AT_ONCE", 100)
    monkeypatch.setattr(copies, "_MOST_TWINS", 20)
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
        assert not pool.ran("unpack")
        assert len(pool.ran("report")) == night  # with nothing removed, it is not worth a task
    assert Report(tmp_path / "out").within("del") == [article(1).split()[50]]


def test_trouble_with_the_examples_does_not_stop_publishing(tmp_path):
    pool = InlinePool(
        lambda attempt: ShardwiseError("no luck") if attempt.name.startswith("report") else None
    )
    source = corpora.write_jsonl(tmp_path / "in.jsonl", ["a", "a"])
    assert curate(source, tmp_path / "out", pool, warnings := Warnings()).counts.kept == 1
    assert "no luck" in warnings[0]
    assert "1 of 2 records kept" in Report(tmp_path / "out").text


def test_a_late_difference_is_found():
    runs = differences(*(f"{article(1, 9000)} 第{word}章 {article(2, 9000)}" for word in "一二"))
    assert [run for run in runs if run[0] != run[1]] == [("一", "二")]
    assert sum(len(left) for left, _ in runs) < 1000
