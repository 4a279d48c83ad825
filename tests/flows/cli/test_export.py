import pytest
from chats_with_masks import curate_chats
from corpora import write_jsonl
from inline import curate
from processes import Command
from vocabularies import numbered, read_pair, save, sequences, steps

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.export import export_tokens
from shardwise.infra import storage
from shardwise.infra.output import token_files
from shardwise.loader import Tokens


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


def test_three_exports_make_one_folder_for_fairseq(tmp_path, capsys):
    out, folder = curate_chats(tmp_path, mask=None), tmp_path / "data-bin"
    for name in ("test", "train", "valid"):
        export_tokens(str(out), str(folder / name), "fairseq", name)
        assert read_pair(folder / name, "fairseq") == _as_fairseq(Tokens(out, name))
        assert (folder / "dict.txt").exists()
    counts = [int(line.split()[1]) for line in (folder / "dict.txt").read_text().splitlines()]
    assert sum(counts) == sum(map(len, Tokens(out, "train")))
    assert not capsys.readouterr().err

    (folder / "dict.txt").write_text("another 1\n")
    export_tokens(str(out), str(folder / "valid"), "fairseq", "validation")
    assert len((folder / "dict.txt").read_text().splitlines()) == len(counts)


def _as_fairseq(tokens):
    return [[2 if id == tokens.tokenizer.eos_id else id + 4 for id in ids.tolist()] for ids in tokens]


def test_a_doubtful_export_of_a_split_gets_a_warning(tmp_path, capsys):
    out = curate_chats(tmp_path, count=20, mask=None, test=1e-9)
    for name, to, split, warning in [
        ("validation", "fairseq", "validation", "under the name valid, not validation"),
        ("train", "megatron", "validation", "named train, but they hold the split validation"),
        ("test", "megatron", "test", "has no records"),
    ]:
        export_tokens(str(out), str(tmp_path / name), to, split)
        assert warning in capsys.readouterr().err
        assert len(read_pair(tmp_path / name, to)) == len(Tokens(out, split))
    with pytest.raises(InputError, match="Its splits are train, validation, test"):
        export_tokens(str(out), str(tmp_path / "dev"), "megatron", "dev")
