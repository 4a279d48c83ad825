from pathlib import Path

import pytest
from corpora import write_jsonl
from inline import curate
from vocabularies import byte_level, prose, save, sequences, steps

from shardwise.flows.cli.export import export_tokens
from shardwise.infra import storage
from shardwise.loader import Mixture, Records, Tokens, Windows

pytest.importorskip("servers", reason="needs the S3 server of these tests")


@pytest.mark.parametrize("format", ["jsonl", "jsonl.zst", "parquet"])
def test_tokens_are_made_loaded_and_exported_on_s3(tmp_path, bucket, format):
    source = write_jsonl(tmp_path / "in.jsonl", [prose(n) for n in range(40)])
    folder, local, remote = Path(save(tmp_path, byte_level())), tmp_path / "out", f"{bucket}/out"
    storage.write_bytes(f"{bucket}/bpe/tokenizer.json", (folder / "tokenizer.json").read_bytes())
    for out in (local, remote):
        curate(source, out, steps=steps(f"{bucket}/bpe"), output_format=format, shard_size="12KB")
    assert Mixture({"a": remote}, 9)[1].items == Mixture({"a": Records(local)}, 9)[1].items
    assert [ids.tolist() for ids in Tokens(remote)[::3]] == sequences(local)[::3]
    assert Windows(Tokens(remote), 64)[-1].tolist() == Windows(Tokens(local), 64)[-1].tolist()
    export_tokens(remote, f"{bucket}/train/all", "fairseq")
    export_tokens(str(local), str(tmp_path / "train/all"), "fairseq")
    assert {
        name: storage.read_bytes(f"{bucket}/train/{name}") for name in storage.names(f"{bucket}/train")
    } == {file.name: file.read_bytes() for file in (tmp_path / "train").iterdir()}
