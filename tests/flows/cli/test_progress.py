"""What the command line says while a stage runs."""

import types
from dataclasses import replace

import inline
from corpora import write_jsonl

from shardwise.flows.cli import progress
from shardwise.flows.observer import StageProgress


def described(size, *moments):
    """Each moment is a second and the bytes that are done by then."""
    speed, stage = progress.Speed(), StageProgress("scan", size, 0)
    return [speed.describe(replace(stage, done=done), second) for second, done in moments]


def test_the_time_before_the_first_progress_does_not_count():
    said = described(1000, (0, 0), (100, 100), (102, 200), (104, 300), (106, 400))
    assert said == ["", "", "", "", "50B/s, 0:00:12 left"]


def test_a_burst_a_single_jump_and_a_sliver_give_no_estimate():
    assert set(described(1000, *((n / 10, 100 * n) for n in range(6)))) == {""}
    assert set(described(1000, (0, 100), (30, 500), (90, 500))) == {""}
    assert set(described(10**9, *((n, n) for n in range(50)))) == {""}


def test_a_very_long_stage_gets_its_estimate_after_a_minute():
    assert described(10**6 + 61, *((n, n) for n in range(62)))[-1] == "1B/s, 11 days, 13:46:40 left"


def test_a_log_says_compiling_once_and_in_place_of_zero_percent(monkeypatch):
    clock, lines = types.SimpleNamespace(monotonic=lambda: 0), []
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "say", lambda text, *style, **options: lines.append(text))
    observer, stage = progress.Lines(), StageProgress("scan", 1000, 0)
    observer.progress(stage)
    clock.monotonic = lambda: 11
    for _ in range(2):
        observer.say_that_kernels_compile()
        observer.progress(replace(stage, state="compiling"))
    assert [line.split(",")[0] for line in lines] == ["compiling kernels for this machine", "scan: compiling"]


def test_a_run_says_where_it_reads_the_text(tmp_path, capsys):
    source = write_jsonl(tmp_path / "in.jsonl", ["a"])
    inline.curate([source], tmp_path / "out", observer=progress.Lines(), steps=[])
    assert "the text is read from the field 'text'" in capsys.readouterr().err.splitlines()
