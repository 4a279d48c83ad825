import pytest
from corpora import write_jsonl
from inline import curate
from processes import Command
from vocabularies import numbered, read_pair, save, sequences, steps

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.export import export_tokens
from shardwise.infra import storage
from shardwise.infra.output import token_files


def tokenized(folder, words=50):
    texts = [" ".join(f"w{(words - n * k) % words}" for k in range(n)) for n in range(30)]
    source, tokenizer = write_jsonl(folder / "in.jsonl", texts), save(folder, numbered(words, 2))
    assert len(curate(source, folder / "out", steps=steps(tokenizer), shard_size=1500).data) > 1
    return folder / "out"


def test_the_command_joins_all_pairs_for_megatron(tmp_path):
    out = tokenized(tmp_path)
    assert "30 documents" in Command(tmp_path)("export", "out", "new/train", "--to", "megatron")
    assert read_pair(tmp_path / "new/train") == sequences(out)
    assert sorted(file.name for file in (tmp_path / "new").iterdir()) == ["train.bin", "train.idx"]


@pytest.mark.parametrize(("words", "code"), [(50, 8), (65_533, 9)])
def test_fairseq_gets_shifted_ids_and_a_dictionary(tmp_path, monkeypatch, words, code):
    monkeypatch.setattr(token_files, "_AT_ONCE", 4)
    out = tokenized(tmp_path, words)
    export_tokens(str(out), str(tmp_path / "train"), "fairseq")
    entries = [line.split(" ") for line in (tmp_path / "dict.txt").read_text().splitlines()]
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *(symbol for symbol, _ in entries)]
    assert len(set(symbols)) == words + 2 + 4
    assert [[symbols[id] for id in ids] for ids in read_pair(tmp_path / "train", "fairseq")] == [
        [*map(str, ids[:-1]), "</s>"] for ids in sequences(out)
    ]
    assert sum(int(count) for _, count in entries) == sum(map(len, sequences(out)))
    assert (tmp_path / "train.idx").read_bytes()[17] == code


def test_a_damaged_token_file_leaves_an_earlier_export_alone(tmp_path):
    out, destination = tokenized(tmp_path), tmp_path / "export/train"
    export_tokens(str(out), str(destination), "fairseq")
    before = {file: file.read_bytes() for file in destination.parent.iterdir()}
    damaged = max(out.glob("tokens/*.bin"))
    damaged.write_bytes(b"\xff" * damaged.stat().st_size)
    with pytest.raises(ShardwiseError, match=damaged.name):
        export_tokens(str(out), str(destination), "fairseq")
    assert {file: file.read_bytes() for file in destination.parent.iterdir()} == before


def test_what_cannot_be_exported_is_refused(tmp_path):
    out, plain = tokenized(tmp_path), tmp_path / "plain"
    curate(tmp_path / "in.jsonl", plain, steps={})
    for arguments, message in [
        ((out, tmp_path / "x", "fairsec"), "did you mean 'fairseq'"),
        ((out, f"{tmp_path}/", "megatron"), "the path before .bin"),
        ((out, f"{tmp_path}/out/.", "megatron"), "the path before .bin"),
        ((out, out / "tokens/all", "megatron"), "Choose another DEST"),
        ((plain, tmp_path / "x", "megatron"), "has no tokens"),
        ((tmp_path, tmp_path / "x", "megatron"), "has no manifest.json"),
    ]:
        with pytest.raises(InputError, match=message):
            export_tokens(*map(str, arguments))


@pytest.mark.parametrize(("words", "to"), [(50, "megatron"), (65_533, "fairseq")])
def test_each_file_is_begun_with_its_size_so_that_s3_gets_large_enough_parts(
    tmp_path, monkeypatch, words, to
):
    out, sizes = tokenized(tmp_path, words), []

    class Sink(storage.Sink):
        def __init__(self, uri, durable, expected_size):
            super().__init__(uri, durable)
            sizes.append(expected_size)

    monkeypatch.setattr(storage, "Sink", Sink)
    export_tokens(str(out), str(tmp_path / "train"), to)
    assert sizes[0] == (tmp_path / "train.bin").stat().st_size
    assert sizes[1] >= (tmp_path / "train.idx").stat().st_size
