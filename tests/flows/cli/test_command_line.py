"""The commands as typed. Runs that would start a cluster are left to the end-to-end tests."""

import json
import re
import shutil
import subprocess
import sys

import inline
import pytest
from chats_with_masks import curate_chats
from corpora import article, write_jsonl

from shardwise.flows import Recipe, cli
from shardwise.flows.cli.terminal import show_summary
from shardwise.infra.output.manifest import published_manifest
from shardwise.tasks.steps import Steps


@pytest.fixture
def typed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    monkeypatch.setattr(cli, "_silence_libraries", lambda: None)

    def type_in(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["shardwise", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = "".join(capsys.readouterr())
        assert ended.value.code == status, printed
        return printed

    return type_in


@pytest.fixture
def published(tmp_path):
    page = article(1, 200)
    source = write_jsonl(
        tmp_path / "in.jsonl",
        [page, page, f"{page} more", {"id": "r0", "text": "[red]\x1b[2Jsame id"}, {"text": "no id"}],
    )
    with source.open("a") as file:
        file.write('{"text": "unclosed"\n')
    inline.curate([source], tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone.jsonl -o out", "gone.jsonl"),
        ("-o out", "inputs is missing"),
        ("in.jsonl", "give -o OUT"),
        ("in.jsonl -o in.jsonl", "is a file"),
        ("in.jsonl -o out --stepz exact", "--steps"),
        ("in.jsonl -o out --steps exact,fuzy", "did you mean 'fuzzy'"),
        ("in.jsonl -o out --set fuzzy.treshold=0.9", "did you mean 'threshold'"),
        ("in.jsonl -o out --set fuzzy.threshold=80", "less than or equal to 1"),
        ("in.jsonl -o out --set fuzzy", "STEP.OPTION=VALUE"),
        ("in.jsonl -o out --set custom.function=nowhere:keep", "cannot import 'nowhere'"),
        ("in.jsonl -o out --steps custom", "custom.function is missing"),
        ("in.jsonl -o out --memory lots", "memory"),
        ("in.jsonl -o out --memory 200MB", "below the floor of"),
        ("in.jsonl -o out --memory 2GB --workers 50", "for 50 workers"),
        ("in.jsonl -o out --workers 0", "workers"),
        ("in.jsonl -o out --output-format csv", "parquet"),
        ("in.jsonl -o out --recipe nothing.yaml", "Built in:"),
        ("nowhere://bucket/in.jsonl -o out", "not supported"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_leaves_nothing(typed, tmp_path, arguments, message):
    write_jsonl(tmp_path / "in.jsonl", ["a"])
    assert message in typed("run", *arguments.split(), status=2)
    assert not (tmp_path / "out").exists()


def test_why_shows_a_duplicate_beside_its_twin(typed, published):
    printed = typed("why", published, "r2")
    assert "removed by fuzzy" in printed
    assert f"Its twin is r0 ({published.parent}/in.jsonl:1)" in printed
    assert printed.count(article(1, 3)) == 2


def test_why_shows_every_record_of_an_id_as_plain_text(typed, published):
    printed = typed("why", published, "r0")
    assert printed.count("was kept") == 2
    assert r"[red]\x1b[2Jsame id" in printed


@pytest.mark.parametrize(("record", "verdict"), [(2, "removed by exact"), (5, "was kept"), (6, "rejected")])
def test_why_takes_a_place_and_needs_no_state(typed, published, record, verdict):
    shutil.rmtree(published / ".shardwise")
    assert verdict in typed("why", published, f"in.jsonl:{record}")


def test_why_says_when_it_knows_no_such_record(typed, published):
    assert "has no record 'r9'" in typed("why", published, "r9", status=2)


def test_status_lists_the_stages(typed, published):
    printed = typed("status", published)
    assert "finished" in printed
    assert all(stage in printed for stage in ("scan", "fuzzy-settle", "write"))


@pytest.mark.parametrize("command", [["status"], ["verify"], ["why", "r0"]])
def test_a_folder_with_no_run_is_named(typed, tmp_path, command):
    assert "no run has finished" in typed(command[0], "nowhere", *command[1:], status=2)
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[1:]), "bytes instead of"),
        (lambda file: file.write_bytes(file.read_bytes().upper()), "checksum differs"),
        (lambda file: file.with_name("mine.jsonl").touch(), "not in the manifest"),
    ],
)
def test_verify_names_what_is_wrong(typed, published, damage, message):
    assert "OK" in typed("verify", published)
    damage(next(published.glob("data/*")))
    assert message in typed("verify", published, status=1)


def test_verify_checks_masks_and_splits(typed, tmp_path):
    out = curate_chats(tmp_path)
    assert "OK" in typed("verify", out)
    intact = (out / "manifest.json").read_text()

    def mask(manifest):
        return next(entry for entry in manifest["tokens"] if entry["path"].endswith(".mask"))

    for damage, message in [
        (lambda manifest: manifest["tokens"].remove(mask(manifest)), "does not list a .mask file"),
        (lambda manifest: mask(manifest).update(size=1), "needs one for each of"),
        (lambda manifest: mask(manifest).update(split="train"), "does not list a .mask file"),
        (lambda manifest: manifest["splits"].update(test=999), "counts 999 records for test"),
        (lambda manifest: manifest["splits"].pop("test"), "is in none of the splits"),
    ]:
        damage(manifest := json.loads(intact))
        (out / "manifest.json").write_text(json.dumps(manifest))
        assert message in typed("verify", out, status=1)


def test_the_summary_and_export_know_the_splits(typed, tmp_path, capsys):
    out = curate_chats(tmp_path)
    manifest = published_manifest(str(out))
    show_summary(manifest, Recipe(inputs="in.jsonl", output=out))
    counts = "train {train}, validation {validation}, test {test}".format(**manifest.splits)
    assert counts in capsys.readouterr().out
    printed = typed("export", out, "all", "--to", "megatron")
    assert f"{manifest.counts.kept} documents" in printed
    assert "warning: The files hold all the splits" in printed
    printed = typed("export", out, "held", "--to", "megatron", "--split", "test")
    assert f"{manifest.splits['test']} documents" in printed
    assert "warning: The loss masks were not exported" in printed


@pytest.mark.parametrize("arguments", [["--help"], ["status", "out"], ["run", "a", "--set", "fuzy.x=1"]])
def test_quick_answers_import_nothing_slow(published, arguments):
    command = [sys.executable, "-X", "importtime", "-c", "from shardwise.flows.cli import main; main()"]
    log = subprocess.run([*command, *arguments], cwd=published.parent, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"prefect", "distributed", "numba", "torch", "pyarrow", "alembic"}


def test_the_help_of_run_lists_every_step_in_order_and_every_recipe(typed):
    steps, recipes = typed("run", "--help").partition("Steps, in the order")[2].split("Recipes, which")
    assert re.findall(r"^    (\w+)  +[A-Z]", steps, re.MULTILINE) == list(Steps.model_fields)
    assert re.findall(r"^    (\w+)  +[A-Z]", recipes, re.MULTILINE) == [
        "chat",
        "crawl",
        "dedup",
        "sft",
        "web",
    ]


def test_a_trial_of_one_record_uses_the_singular(typed, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # The trial would set it for good.
    write_jsonl(tmp_path / "in.jsonl", ["a"])
    assert "From a sample of 1 record, expect" in typed("run", "in.jsonl", "--trial", "--steps", "exact")
