"""The step with fastText models. What does not depend on the kind of model is tested here too."""

import gzip
import importlib.util
import json
import os
from pathlib import Path

import fasttext
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from classifiers import LID, WORDS, save_fasttext, text
from corpora import kept, removed, result, write_jsonl
from inline import InlinePool, curate
from reports import Report, Warnings

from shardwise.flows import Recipe
from shardwise.infra.attempts import Death
from shardwise.infra.errors import InputError
from shardwise.loader import Records
from shardwise.tasks.steps.classify import fasttext_scorer
from shardwise.tasks.steps.classify.fasttext_file import read_fasttext

PROSE = [
    "The tide\ncame in\r\nat dawn.",
    "Der Hafen ist heute geschlossen.",
    "今天港口关闭了。",
    "",
    "lone \ud800",
]


def library_scores(model, label, texts):
    """The scores that the fastText library gives by itself."""
    loaded = fasttext.load_model(model)
    lines = (" ".join(one.encode(errors="replace").decode().splitlines()) for one in texts)
    return [dict(zip(*loaded.predict(line, k=-1), strict=True)).get(f"__label__{label}", 0) for line in lines]


@pytest.fixture
def model(tmp_path):
    return save_fasttext(tmp_path / "model.bin")


@pytest.fixture
def run(tmp_path, model):
    def run(inputs, out="out", before=(), pool=None, observer=None, settings=(), **options):
        steps = dict(before) | {"classify": {"model": model, "label": "hq"} | options}
        return curate(inputs, tmp_path / out, pool, observer, steps=steps, **dict(settings))

    return run


@pytest.fixture
def scored(monkeypatch):
    """Every text that gets scored."""
    texts, score = [], fasttext_scorer.FastTextScorer.score

    def note_and_score(self, batch, *rest):
        texts.extend(batch)
        return score(self, batch, *rest)

    monkeypatch.setattr(fasttext_scorer.FastTextScorer, "score", note_and_score)
    return texts


@pytest.mark.parametrize("label", ["de", "__label__de"])
def test_a_quantized_model_gives_the_librarys_scores_and_zero_for_a_label_left_out(tmp_path, run, label):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": one}) + "\n" for one in PROSE))
    run(tmp_path / "in.jsonl", model=LID, label=label)
    scores = [record["score"] for record in kept(tmp_path / "out")]
    assert scores == library_scores(LID, "de", PROSE)
    assert scores[1] > 0.9
    assert 0 in scores


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_the_cutoff_keeps_what_reaches_it_and_the_audit_has_the_others_scores(tmp_path, run, loss):
    model, texts = save_fasttext(tmp_path / "other.bin", loss=loss), list(map(text, range(40)))
    expected = library_scores(model, "hq", texts)
    cutoff = sorted(expected)[15]
    run(write_jsonl(tmp_path / "in.jsonl", texts), model=model, min_score=cutoff)
    assert [(r["id"], r["score"]) for r in kept(tmp_path / "out")] == [
        (f"r{n}", score) for n, score in enumerate(expected) if score >= cutoff
    ]
    assert [(r["id"], r["step"], r["score"], r["twin_id"]) for r in removed(tmp_path / "out")] == [
        (f"r{n}", "classify", score, None) for n, score in enumerate(expected) if score < cutoff
    ]


def test_each_kept_record_is_scored_once_whatever_the_cutoff_the_column_and_the_night(tmp_path, run, scored):
    out, exact = tmp_path / "out", {"exact": None}
    first = write_jsonl(tmp_path / "a.jsonl", [text(1), text(1), {"text": None}, *map(text, range(2, 30))])
    run([first], before=exact)
    assert scored == list(map(text, range(1, 30)))
    scores = [record["score"] for record in kept(out)]

    scored.clear()
    for options in {"min_score": 0.5}, {"min_score": 0.3}, {"min_score": 0.3, "column": "edu"}:
        assert run([first], before=exact, **options).run.bytes_scanned == 0
        column = options.get("column", "score")
        assert [r[column] for r in kept(out)] == [s for s in scores if s >= options["min_score"]]
    assert not scored
    assert all("score" not in record for record in kept(out))

    files = {path: path.stat().st_mtime_ns for path in out.glob("data/*")}
    second = write_jsonl(tmp_path / "b.jsonl", [text(1), *map(text, range(30, 40))], "n")
    run([first, second], before=exact, **options)
    assert scored == list(map(text, range(30, 40)))
    assert files.items() < {path: path.stat().st_mtime_ns for path in out.glob("data/*")}.items()
    run([first, second], "fresh", before=exact, **options)
    assert result(out) == result(tmp_path / "fresh")
    assert cutoffs_of(out) == cutoffs_of(tmp_path / "fresh")


def test_only_a_models_content_and_label_decide_whether_to_score_again(tmp_path, run, model, scored):
    source = write_jsonl(tmp_path / "in.jsonl", [text(1)])
    for seed, label, times in (0, "hq", 1), (0, "__label__hq", 1), (1, "hq", 2), (1, "cc", 3):
        save_fasttext(Path(model), seed)
        os.utime(model, (0, 0))
        run(source, label=label)
        assert len(scored) == times
        assert [kept(tmp_path / "out")[0]["score"]] == library_scores(model, label[-2:], [text(1)])


def test_shards_and_deaths_change_nothing(tmp_path, run):
    texts = list(map(text, range(120)))
    write_jsonl(tmp_path / "in/a.jsonl", texts[:30])
    pq.write_table(pa.table({"content": texts[30:70]}), tmp_path / "in/b.parquet")
    (tmp_path / "in/c.json.gz").write_bytes(
        gzip.compress(json.dumps([{"text": t} for t in texts[70:]]).encode())
    )
    deaths = iter([Death("memory", "out of memory")] * 4)
    pool = InlinePool(lambda attempt: next(deaths, None) if "classify" in attempt.name else None)
    assert 20 < run(tmp_path / "in", "a", min_score=0.5).counts.kept < 100
    assert run(tmp_path / "in", "b", pool=pool, settings={"shard_size": "3KB"}, min_score=0.5).run.splits
    assert result(tmp_path / "a") == result(tmp_path / "b")


@pytest.mark.parametrize("format", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"])
def test_the_score_reaches_every_format_and_the_loader(tmp_path, run, model, format):
    chat = [{"role": "system", "content": text(9)}, {"role": "user", "content": text(3)}]
    write_jsonl(tmp_path / "in/a.jsonl", [text(1)])
    pq.write_table(pa.table({"text": [text(2)]}), tmp_path / "in/b.parquet")
    (tmp_path / "in/c.jsonl").write_text(f" {json.dumps(chat)} \r\n" * 2)
    run(tmp_path / "in", settings={"output_format": format}, column="gütE")
    assert [record["gütE"] for record in Records(tmp_path / "out")] == library_scores(
        model, "hq", map(text, (1, 2, 3, 3))
    )
    if format == "parquet":
        assert pq.read_schema(next(tmp_path.glob("out/data/*"))).field("gütE").type == pa.float64()
    else:
        header = yaml.safe_load((tmp_path / "out/README.md").read_text().split("---\n")[1])
        assert {"name": "gütE", "dtype": "float64"} in header["dataset_info"]["features"]
        assert all(
            shown in (tmp_path / "out/README.md").read_text() for shown in ("label: hq", "column: gütE")
        )


def test_a_record_is_scored_as_earlier_steps_left_it_and_keeps_its_other_bytes(tmp_path, run, model, scored):
    (tmp_path / "in.jsonl").write_text('{"n": 1.10, "text": "w1 jo.doe@mailbox.org"}\n')
    run(tmp_path / "in.jsonl", before={"pii": None})
    assert scored == ["w1 <EMAIL>"]
    (score,) = library_scores(model, "hq", scored)
    assert result(tmp_path / "out")[0].decode() == f'{{"n": 1.10, "text": "w1 <EMAIL>","score":{score}}}\n'


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("is_scanned", [False, True])
def test_a_field_is_never_overwritten(tmp_path, run, suffix, is_scanned):
    records = [{"text": text(1), "güte": None}]
    (tmp_path / "in.jsonl").write_text(json.dumps(records[0]))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "in.parquet")
    if is_scanned:
        run(tmp_path / f"in.{suffix}")
    with pytest.raises(InputError, match=rf"'güte', but records of .*in\.{suffix} .* Set classify\.column"):
        run(tmp_path / f"in.{suffix}", column="güte")


def test_other_steps_can_neither_add_nor_read_the_field(tmp_path, run):
    source = write_jsonl(tmp_path / "in.jsonl", [text(1)])
    with pytest.raises(InputError, match=r"language and classify both add .* Set classify\.column"):
        run(source, before={"language": {"annotate": True}}, column="language_score")
    with pytest.raises(InputError, match=r"split cannot read the field 'score'.* classify adds"):
        run(source, before={"split": {"by": "score"}})


def test_the_score_never_goes_where_it_would_be_tokenized_as_part_of_an_example(tmp_path, run, scored):
    source = write_jsonl(tmp_path / "in.jsonl", [{"instruction": text(1), "output": text(2)}])
    with pytest.raises(InputError, match=r"'reasoning'.* read as part of the text\. Set classify\.column"):
        run(source, column="reasoning")
    assert not scored


def cutoffs_of(out):
    """The report's table, as the kept records for each cutoff."""
    page = Report(out)
    start = page.texts.index(("h2", "What each cutoff would keep: classify"))
    stop = next(n for n, (tag, _) in enumerate(page.texts) if n > start and tag == "h2")
    cells = [cell.strip() for tag, cell in page.texts[start:stop] if tag == "td" and cell.strip()]
    return {float(cutoff): int(count) for cutoff, count in zip(cells[::3], cells[1::3], strict=True)}


@pytest.mark.parametrize("cutoff", [None, 0.61234])
def test_the_report_counts_all_scored_records_for_each_cutoff(tmp_path, run, model, cutoff):
    texts = list(map(text, range(200)))
    duplicates = texts[:9] if cutoff else []
    run(write_jsonl(tmp_path / "in.jsonl", texts + duplicates), before={"exact": None}, min_score=cutoff)
    cutoffs, scores = cutoffs_of(tmp_path / "out"), library_scores(model, "hq", texts)
    assert cutoffs == {at: sum(score >= at for score in scores) for at in cutoffs}
    assert {0.1, 0.5, 0.9, cutoff or 0.5} < cutoffs.keys()
    assert "Of all 200 records" in Report(tmp_path / "out").text


@pytest.mark.parametrize("cutoff", [None, -1])
def test_a_text_without_a_known_word_gets_no_score_and_a_warning(tmp_path, run, cutoff):
    model, warnings = save_fasttext(tmp_path / "other.bin", words=WORDS), Warnings()
    run(
        write_jsonl(tmp_path / "in.jsonl", ["unknown", text(1)]),
        observer=warnings,
        model=model,
        min_score=cutoff,
    )
    first = (removed if cutoff else kept)(tmp_path / "out")[0]
    assert (first["id"], first["score"]) == ("r0", None)
    assert any("no score for 1 record" in warning for warning in warnings)


def test_a_huge_text_is_scored_on_its_start_with_a_warning(tmp_path, run, model, monkeypatch):
    monkeypatch.setattr(fasttext_scorer, "LONGEST_TEXT", 50)
    run(write_jsonl(tmp_path / "in.jsonl", [text(1, 100), "w1"]), observer=(warnings := Warnings()))
    assert [r["score"] for r in kept(tmp_path / "out")] == library_scores(
        model, "hq", [text(1, 100)[:50], "w1"]
    )
    assert any("scored 1 record on the first" in warning for warning in warnings)


def test_nan_stops_the_run(tmp_path, run):
    model = save_fasttext(tmp_path / "other.bin", scale=float("nan"))
    with pytest.raises(InputError, match=r"NaN or infinity for record 1 of .*in\.jsonl"):
        run(write_jsonl(tmp_path / "in.jsonl", [text(1)]), model=model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "HQ"}, "has no label 'HQ'. Its labels are 'cc', 'hq'"),
        ({"label": None}, "Set classify.label .* are 'cc', 'hq'"),
        ({"model": LID, "label": "english"}, "'af', .*'en', .*'zh'"),
        ({"min_score": 2.5}, "2.5 would remove every record, .* from 0 to 1"),
        ({"model": "missing.bin"}, "cannot read .*missing.bin: No such file"),
        ({"model": "./missing"}, "there is no .*missing"),
        ({"model": __file__}, "is not a fastText model"),
    ],
)
def test_a_wrong_model_label_or_cutoff_is_refused_before_any_work(tmp_path, run, options, message):
    with pytest.raises(InputError, match=message):
        run(write_jsonl(tmp_path / "in.jsonl", ["a"]), **options)
    assert not (tmp_path / "out").exists()


def test_word_vectors_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds word vectors"):
        read_fasttext(save_fasttext(tmp_path / "vectors.bin", labels=(), kind=2), None)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, model, is_quantized):
    whole = Path(LID if is_quantized else model).read_bytes()
    for size in [*range(4, len(whole), len(whole) // 40), len(whole) - 1]:
        (tmp_path / "cut.bin").write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            read_fasttext(str(tmp_path / "cut.bin"), "en")


@pytest.mark.parametrize("count", [0, 999, 1000, 1001, 70_000])
def test_the_labels_are_found_after_any_number_of_words(tmp_path, count):
    path = save_fasttext(tmp_path / "m.bin", words=[f"__label__{n}" for n in range(count)], labels=("1", "é"))
    with pytest.raises(InputError, match=r"are '1', 'é'\.$"):
        read_fasttext(path, None)


def test_a_model_that_does_not_fit_is_refused_with_the_budget_that_would_do(tmp_path, run, model):
    start = Path(model).read_bytes()[: -(16 + 2 * 8 * 4)]
    with open(model, "wb") as file:  # The last matrix becomes 2.4 GB, as a hole in the file.
        file.write(start + (75_000_000).to_bytes(8, "little") + (8).to_bytes(8, "little"))
        file.truncate(file.tell() + 2_400_000_000)
    with pytest.raises(InputError, match=r"below the floor of 3\.\d+ ?GB"):
        run(write_jsonl(tmp_path / "in.jsonl", ["a"]))


def test_fasttext_needs_neither_torch_nor_a_gpu(tmp_path, run, model, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find(name, *rest)
    )
    source = write_jsonl(tmp_path / "in.jsonl", [text(1)])
    assert run(source).counts.kept == 1
    with pytest.raises(InputError, match=r"classify step needs torch.*pip install '\.\[semantic\]'"):
        run(source, model="owner/classifier")
    recipes = (
        Recipe(inputs="a", output="b", steps={"classify": {"model": m}}) for m in (model, "owner/name")
    )
    assert [len(recipe.gpu_steps()) for recipe in recipes] == [0, 1]
