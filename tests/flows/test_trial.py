import gzip
import json
import tempfile

import corpora
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import article
from inline import curate
from reports import Report

from shardwise.flows import InputError, Recipe, ShardwiseError
from shardwise.flows.cli.trial import show_trial
from shardwise.flows.observer import Observer
from shardwise.flows.trial import run_trial
from shardwise.infra.formats.options import ReadOptions
from shardwise.tasks.read.sample import peek
from shardwise.tasks.steps.decontaminate.files import list_benchmarks


def test_a_trial_foresees_the_run_and_leaves_the_output_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rng, folder, out = np.random.default_rng(0), tmp_path / "in", tmp_path / "out"

    def texts(count, share):
        return [article(rng.random(), 8 if rng.random() < share else 12) for _ in range(count)]

    # All that this source loses is in its second half.
    corpora.write_jsonl(folder / "a.jsonl", texts(10_000, 0) + texts(10_000, 1))
    pq.write_table(pa.table({"text": texts(5000, 0.1)}), folder / "b.parquet", row_group_size=500)
    (folder / "c.txt.gz").write_bytes(gzip.compress("\n".join(texts(3000, 0.9)).encode()))
    corpora.write_jsonl(folder / "d.jsonl", texts(2, 0))
    steps = {"quality": {"rules": [], "min_characters": 70}, "exact": {}}
    manifest = curate(folder, out, steps=steps)
    recipe = Recipe(inputs=folder, output=out, steps=steps, memory="2GB")
    before = {file: file.stat().st_mtime_ns for file in out.rglob("*")}

    forecast = run_trial(recipe, 600_000, Observer())
    assert {file: file.stat().st_mtime_ns for file in out.rglob("*")} == before
    assert forecast.sampled < manifest.counts.read / 3
    assert forecast.fates["kept"] == pytest.approx(manifest.counts.kept, rel=0.1)
    assert forecast.fates["quality"] == pytest.approx(manifest.counts.removed, rel=0.1)
    assert forecast.output_bytes == pytest.approx(sum(entry.size for entry in manifest.files()), rel=0.2)
    assert "from 4 sources" in Report(forecast.report.parent).text
    assert not list(tmp_path.glob("shardwise-sample-*"))


def test_a_trial_meets_bad_input_as_the_run_would(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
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
    with peek(list_benchmarks([str(file)], ReadOptions()).sources[0], 2 << 20) as opened:
        assert opened.share < 0.7
        assert opened.reader.extent()[1] / opened.share == pytest.approx(len(lines), rel=0.15)
