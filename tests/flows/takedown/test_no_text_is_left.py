"""After a takedown no file holds the text, and the output is the one that the next run would make."""

import json
import shutil
from pathlib import Path

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from crawls import crawl
from leaks import holders, near, text
from reports import Report, Warnings

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.log import show_log
from shardwise.flows.cli.why import show_why
from shardwise.infra import storage
from shardwise.infra.output.manifest import published_manifest
from shardwise.loader import Records, Tokens

SECRET = text("secret")


def accounts(manifest):
    """All that a takedown must count as a run does."""
    tokenizer = manifest.tokenizer and (manifest.tokenizer.tokens, manifest.tokenizer.loss_tokens)
    return (
        manifest.model_dump(include={"format_version", "counts", "splits", "totals", "languages"}),
        [(source.counts, source.totals) for source in manifest.sources],
        [(step.name, step.removed) for step in manifest.steps],
        tokenizer,
    )


def contents(project):
    tokens = (
        [ids.tolist() for ids in Tokens(project.out)] if published_manifest(project.out).tokenizer else []
    )
    # A Parquet column that only the record filled stays until the next run.
    records = [{key: value for key, value in r.items() if value is not None} for r in Records(project.out)]
    return records, project.ids(), tokens


def take_down_and_run_again(project, name, **settings):
    assert holders(project.out, SECRET)
    manifest = project.remove(name).manifest
    assert (holders(project.out, SECRET), project.problems()) == ([], [])
    left, out = contents(project), Path(project.out)
    audit = corpora.removed(out), corpora.rejected(out)

    again = project.run(**settings)
    assert (holders(project.out, SECRET), project.problems()) == ([], [])
    assert (contents(project), accounts(again)) == (left, accounts(manifest))
    assert (corpora.removed(out), corpora.rejected(out)) == audit
    assert again.run.idle == 1
    return again


def write_copies(project):
    others = [{"id": f"a{n}", "text": text(n), "lang": "de" if n % 2 else "en"} for n in range(6)]
    ours = {"id": "secret", "text": f"{SECRET}  ann@mail.org", "lang": "fr", "url": "https://a.example/1"}
    project.write("a.jsonl", [*others[:3], ours, *others[3:], others[0] | {"id": "again"}])
    copies = [{"id": "near", "text": near(ours["text"])}, {"id": "near again", "text": near(ours["text"])}]
    project.write("b.jsonl", [{"id": "same", "text": ours["text"]}, {"id": "b", "text": text("b")}, *copies])
    broken = json.dumps({"text": SECRET})[:-9]
    storage.write_bytes(
        project.source("c.jsonl"), f'{json.dumps({"text": text("c")})}\n{broken}\n{{"x\n'.encode()
    )


@pytest.mark.parametrize("format", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"])
def test_in_each_format(project, tokenizer, format):
    steps = ["clean", "pii", "exact", "fuzzy", {"tokenize": {"tokenizer": tokenizer}}]
    settings = {"steps": steps, "output_format": format, "shard_size": 1500 if "gz" in format else None}
    write_copies(project)
    assert project.run(**settings).format_version == 1
    manifest = take_down_and_run_again(project, "near again", **settings)
    assert project.ids() == [*(f"a{n}" for n in range(6)), "b", f"{project.source('c.jsonl')}:1"]
    assert (manifest.format_version, manifest.counts.rejected, list(manifest.languages)[:2]) == (
        2,
        1,
        ["de", "en"],
    )
    assert (manifest.steps[-1].name, manifest.steps[-1].removed) == ("takedown", 5)


def test_the_last_record_of_an_output(project, tokenizer):
    project.write("a.jsonl", [{"id": "secret", "text": SECRET}])
    project.run(steps=(steps := {"tokenize": {"tokenizer": tokenizer}}))
    project.remove("secret")
    assert (contents(project), holders(project.out, SECRET), project.problems()) == (([], [], []), [], [])
    assert project.run(steps=steps).data == []


def test_an_error_that_quoted_it_leaves_the_state_database(project, monkeypatch):
    def fail(self, text, tally):
        raise ValueError(text)

    project.write("a.jsonl", [{"id": "secret", "text": SECRET}])
    project.run()
    monkeypatch.setattr("shardwise.tasks.steps.pii.step.Pii.edit", fail)
    with pytest.raises(ShardwiseError):
        project.run(steps="pii")
    assert ".shardwise/state.db" in holders(project.out, SECRET)
    project.remove("secret")
    assert holders(project.out, SECRET) == []


def test_chats_with_splits_and_masks(project, tokenizer):
    def chat(id, answer):
        turns = [{"from": "human", "value": text(f"ask {id}", 12)}, {"from": "gpt", "value": answer}]
        return {"id": id, "conversations": turns}

    chats = [chat(f"c{n}", text(n)) for n in range(12)]
    project.write("a.jsonl", [*chats[:5], ours := chat("secret", SECRET), *chats[5:]])
    ask, answer = (turn["value"] for turn in ours["conversations"])
    project.write("b.jsonl", [{"id": "other layout", "instruction": ask, "output": answer}])
    split, tokens = {"validation": 0.3, "test": 0.3}, {"tokenizer": tokenizer, "mask": "assistant"}
    steps = {"messages": {}, "exact": {}, "fuzzy": {}, "split": split, "tokenize": tokens}
    project.run(steps=steps)
    manifest = take_down_and_run_again(project, "secret", steps=steps)
    assert (manifest.counts.kept, len(manifest.data)) == (12, 3)
    assert project.run(steps=[]).counts.kept == 12


def test_pages_of_a_crawl(project):
    pytest.importorskip("resiliparse")
    storage.write_bytes(project.source("a.warc"), crawl([text(0), SECRET, text(1), near(SECRET)]))
    project.run(steps="extract,exact,fuzzy")
    assert (
        take_down_and_run_again(project, "http://site1.example", steps="extract,exact,fuzzy").counts.kept == 2
    )


def test_cuts_lose_their_text_and_the_user_hears_of_records_that_share_lines(project, capsys):
    common, ending = text("common"), text("ending")
    records = {"first": common, "secret": f"{common}\n{SECRET}", "quoting": f"{SECRET}\n{ending}"}
    project.write("a.jsonl", [{"id": id, "text": lines} for id, lines in records.items()])
    project.run(steps="exact,passages")
    project.remove("secret", observer=(warnings := Warnings()))
    assert (holders(project.out, SECRET), project.problems()) == ([], [])
    (cuts,) = published_manifest(project.out).cuts
    assert pq.read_table(f"{project.out}/{cuts.path}", columns=["id", "text"]).to_pylist() == [
        {"id": "quoting", "text": ""}
    ]
    assert project.ids() == ["first", "quoting"]
    assert warnings[0].endswith(f"unless you take that down too: {project.source('a.jsonl')}:3")
    show_why(project.out, "quoting")
    assert SECRET[:24] not in capsys.readouterr().out

    project.remove("quoting")
    project.run(steps="exact,passages")
    assert (project.ids(), holders(project.out, SECRET)) == (["first"], [])


def test_a_copy_that_a_filter_removed_is_never_quoted(project, capsys):
    records = [("secret", SECRET, 1), ("low", near(SECRET), 0), ("other", text(0), 1)]
    project.write("a.jsonl", [{"id": id, "text": words, "score": score} for id, words, score in records])
    steps = {"where": {"condition": "score > 0"}}
    project.run(steps=steps)
    take_down_and_run_again(project, "secret", steps=steps)
    assert "(Not shown, because of a takedown.)" in Report(Path(project.out)).text
    show_why(project.out, "low")
    assert "removed by where" in (printed := capsys.readouterr().out)
    assert SECRET[:24] not in printed


def test_a_rejected_record_loses_its_excerpt_for_good(project):
    lines = [
        json.dumps({"id": "a", "text": text(0)}),
        json.dumps({"id": "secret", "body": SECRET}),
        "{broken",
    ]
    storage.write_bytes(project.source("a.jsonl"), "\n".join(lines).encode())
    project.run(text_field="text")
    assert take_down_and_run_again(project, "secret", text_field="text").counts.rejected == 1


def test_the_work_of_a_killed_run_and_a_relative_work_folder(project, tokenizer, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def kill(*arguments):
        raise Killed

    monkeypatch.chdir(tmp_path)
    write_copies(project)
    project.run(steps="pii,exact,fuzzy", work_dir="work")
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr("shardwise.infra.output.folder.Output.publish", kill)
        project.run(steps=["pii", "passages", {"tokenize": {"tokenizer": tokenizer}}], work_dir="work")
    stages = {path.split("/")[1].partition("-")[0] for path in holders(tmp_path / "work", SECRET)}
    assert stages >= {"scan", "passages", "write", "tokenize", "join", "report"}
    monkeypatch.chdir(tmp_path / "raw")
    project.remove("secret")
    assert holders(tmp_path / "work", SECRET) + holders(project.out, SECRET) == []


def test_a_reference_with_edits_leaves_no_text_in_the_work_folder(project, tmp_path):
    reference = corpora.write_jsonl(tmp_path / "test.jsonl", [f"{SECRET} ann@mail.org", text(0)], "test")
    project.write(
        "a.jsonl", [{"id": "secret", "text": f"{SECRET} bob@mail.org"}, {"id": "b", "text": text(1)}]
    )
    project.run(steps="pii,exact", references=[reference])
    take_down_and_run_again(project, "secret", steps="pii,exact", references=[reference])


def test_texts_that_are_categories_of_a_column_are_refused(project):
    column = pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.int8()), [SECRET, text(0)], ordered=True)
    Path(project.root, "raw").mkdir()
    pq.write_table(pa.table({"id": ["secret", "other"], "text": column}), project.source("a.parquet"))
    project.run()
    with pytest.raises(InputError, match="ordered categorical"):
        project.remove("secret")
    project.run(output_format="jsonl")
    take_down_and_run_again(project, "secret", output_format="jsonl")


def test_the_card_keeps_its_types_and_what_the_user_added(project):
    project.write("a.jsonl", [{"id": n, "text": text(n), "extra": [7, "7", "x"][n]} for n in range(3)])
    project.run()
    card = Path(project.out, "README.md")
    card.write_text(card.read_text() + "Our own words.\n")
    project.remove("2")
    after = card.read_text()
    assert "## Limits of `datasets`" in after
    assert after.endswith("Our own words.\n")
    project.run()
    assert card.read_text() == after


def test_an_output_of_the_first_release(project, capsys):
    shutil.copytree(Path(__file__).parents[2] / "saved/format-1", project.out)
    page = " ".join(f"w{n}" for n in range(40))
    assert len(project.remove("r3").rows) == 3
    assert (holders(project.out, page), project.problems()) == ([], [])
    assert contents(project)[1:] == (["r1", "r4"], [[1, 2, 40], [3, 40]])
    show_log(project.out)
    assert "took down 3 records and so dropped 1, which left 2 in the output" in capsys.readouterr().out

    project.write("new.jsonl", [{"id": "copy", "text": near(page)}, "new"])
    project.run(forget_missing=True)
    assert (project.ids(), holders(project.out, page)) == (["new"], [])


def test_the_edits_of_a_near_copy_with_another_twin_leave_the_work_folder(project):
    words = text("long", 300).split()
    for name, start in ("twin", 40), ("copy", 20), ("secret", 0):
        project.write(f"{name}.jsonl", [{"id": name, "text": " ".join([*words[start:][:260], "a@mail.org"])}])
        project.run(steps="pii,exact,fuzzy")
    project.remove("secret")
    assert (project.ids(), holders(project.out, " ".join(words[:40]))) == (["twin"], [])
