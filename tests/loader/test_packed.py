import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
from chats_with_masks import curate_chats
from corpora import write_jsonl
from inline import curate
from vocabularies import numbered, read_pair, save, steps

from shardwise.infra import storage
from shardwise.loader import InputError, Mixture, Packed, Records, Tokens, packed

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*", "ignore:This DataLoader will create")


def stored(out, split=""):
    """Each record's ids and mask, read without the loader."""
    for file in sorted(out.glob(f"tokens/{split}*.bin")):
        mask = iter(path.read_bytes()) if (path := file.with_suffix(".mask")).exists() else None
        for ids in read_pair(file.with_suffix("")):
            yield ids, [next(mask) if mask else 1 for _ in ids]


def pieces(row):
    """The ids and labels of each record in a row, and of its padding."""
    starts = np.flatnonzero(row["position_ids"] == 0)[1:]
    parts = (np.split(row[key], starts) for key in ("input_ids", "labels", "position_ids"))
    for ids, labels, positions in zip(*parts, strict=True):
        assert positions.tolist() == list(range(len(ids)))
        yield ids.tolist(), labels.tolist()


def as_lists(rows):
    return [{key: values.tolist() for key, values in row.items()} for row in rows]


@pytest.mark.parametrize("block_rows", [5, 256])
@pytest.mark.parametrize("length", [1, 64, 300, 50_000])
@pytest.mark.parametrize(("output", "split"), [("chats", "train"), ("chats", None), ("tokenized", None)])
def test_each_record_is_there_once_with_its_labels(request, monkeypatch, output, split, length, block_rows):
    monkeypatch.setattr(packed, "_BLOCK_ROWS", block_rows)
    out = request.getfixturevalue(output)
    rows, records = Packed(Tokens(out, split), length), list(stored(out, split or ""))
    missing = [
        (ids[:length], [id if n and mask[n] else -100 for n, id in enumerate(ids[:length])])
        for ids, mask in records
    ]
    for row in rows:
        assert {key: (values.shape, values.dtype) for key, values in row.items()} == dict.fromkeys(
            ["input_ids", "labels", "position_ids"], ((length,), np.int64)
        )
        *whole, last = pieces(row)
        for piece in whole:
            missing.remove(piece)
        if last in missing:
            missing.remove(last)
        else:
            assert (set(last[0]), set(last[1]), bool(whole)) == ({rows.tokenizer.eos_id}, {-100}, True)
    assert not missing
    assert rows.truncated == sum(len(ids) > length for ids, _ in records)


def test_records_that_are_sorted_by_length_still_fill_the_rows(tmp_path, monkeypatch):
    sizes = np.sort(np.random.default_rng(0).normal(50, 15, 6001).clip(1).astype(int))
    source = write_jsonl(tmp_path / "in.jsonl", ["w1 " * size for size in sizes])
    curate(source, tmp_path / "out", steps=steps(save(tmp_path, numbered(5, 1))))
    tokens = Tokens(tmp_path / "out")
    fullest = sum(map(len, tokens)) / 256
    assert fullest / len(Packed(tokens, 256)) > 0.98
    monkeypatch.setattr(packed, "_PARTS", 1)
    assert fullest / len(Packed(tokens, 256)) < 0.96


def test_splits_of_very_few_records_or_none(tmp_path):
    out = curate_chats(tmp_path, count=3, validation=0, test=1e-9)
    assert list(Packed(Tokens(out, "test"))) == []
    (row,) = Packed(Tokens(out, "train"))
    assert [ids for ids, _ in pieces(row)][:-1] == [ids for ids, _ in stored(out)]


def test_a_cut_is_warned_about(chats, caplog):
    assert (Packed(Tokens(chats)).truncated, caplog.text) == (0, "")
    cut = Packed(Tokens(chats), 64).truncated
    assert f"Packed cut {cut} of 90 records to 64 tokens" in caplog.text


def test_rows_depend_neither_on_the_files_nor_on_the_order_of_reading(chats, tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "_BLOCK_ROWS", 5)
    rows = Packed(Tokens(chats), 256)
    expected = as_lists(Packed(Tokens(curate_chats(tmp_path, shard_size="1MB")), 256))
    assert len(list(tmp_path.glob("out/data/*"))) < len(list(chats.glob("data/*")))
    order = np.random.default_rng(0).permutation(len(rows)).tolist()
    assert (
        as_lists(rows[n] for n in order) == as_lists(rows.__getitems__(order)) == [expected[n] for n in order]
    )
    assert as_lists(pickle.loads(pickle.dumps(rows))) == expected
    batch = Mixture({"chats": rows}, batch_size=5)[1]
    assert as_lists(batch.items) == [expected[n] for n in batch.indices]


def test_ten_times_the_data_takes_the_same_memory(tmp_path):
    rng, peaks = np.random.default_rng(0), []
    tokenizer = save(tmp_path, numbered(5, 1))
    for count in (9_000, 90_000):
        source = write_jsonl(tmp_path / f"{count}.jsonl", ["w1 " * n for n in rng.integers(1, 12, count)])
        curate(source, tmp_path / str(count), steps=steps(tokenizer))
        tokens = Tokens(tmp_path / str(count))
        Packed(tokens, 64)[0]  # What the first use imports must not count.
        tracemalloc.start()
        rows = Packed(tokens, 64)
        rows.__getitems__(rng.integers(len(rows), size=8))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2 * 81_000  # under two bytes for each added record


def test_wrong_arguments_and_damaged_files_are_refused(chats, tmp_path):
    with pytest.raises(TypeError, match="takes Tokens"):
        Packed(Records(chats))
    with pytest.raises(ValueError, match="length must be"):
        Packed(Tokens(chats), 0)
    out = shutil.copytree(chats, tmp_path / "out")
    rows, index = Packed(Tokens(out)), min(out.glob("tokens/*.idx"))
    min(out.glob("tokens/*.mask")).unlink()
    with pytest.raises(InputError, match=r"\.mask is gone"):
        list(rows)
    for byte in (b"\0", b"\1"):
        index.write_bytes(byte * index.stat().st_size)
        with pytest.raises(InputError, match="do not match"):
            Packed(Tokens(out))
    index.unlink()
    with pytest.raises(InputError, match=r"\.idx is gone"):
        Packed(Tokens(out))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loader_with_workers_collates_the_rows(chats, start):
    torch = pytest.importorskip("torch")
    rows = Packed(Tokens(chats), 256)
    batches = list(
        torch.utils.data.DataLoader(rows, batch_size=4, num_workers=1, multiprocessing_context=start)
    )
    for key in ("input_ids", "labels", "position_ids"):
        assert torch.cat([batch[key] for batch in batches]).tolist() == [row[key].tolist() for row in rows]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_record_has_the_same_loss_in_a_row_as_alone(chats, attention):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    rows = Packed(Tokens(chats), 400)[:2]
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=Tokens(chats).tokenizer.vocab_size, initializer_range=0.5, **size
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)

    @torch.no_grad()
    def losses(labels, **inputs):
        logits = model(**inputs).logits[:, :-1].transpose(1, 2)
        return torch.nn.functional.cross_entropy(logits, labels[:, 1:], reduction="none")[
            labels[:, 1:] != -100
        ]

    records = [(torch.tensor([ids]), torch.tensor([labels])) for row in rows for ids, labels in pieces(row)]
    alone = torch.cat([losses(labels, input_ids=ids) for ids, labels in records])
    batch = torch.utils.data.default_collate(rows)
    assert len(records) > 4
    assert len(alone) > 100
    assert torch.allclose(losses(**batch, use_cache=False), alone, atol=1e-3)
    # This is why the docs tell a trainer to pass no attention mask.
    ones = torch.ones_like(batch["input_ids"])
    assert not torch.allclose(losses(**batch, use_cache=False, attention_mask=ones), alone, atol=0.1)


def test_rows_on_s3_are_those_on_a_disk(chats, request):
    pytest.importorskip("servers", reason="needs the S3 server of these tests")
    remote = f"{request.getfixturevalue('bucket')}/out"
    for file in (chats / "manifest.json", *chats.glob("tokens/test-*")):
        storage.write_bytes(f"{remote}/{file.relative_to(chats)}", file.read_bytes())
    assert as_lists(Packed(Tokens(remote, "test"), 256)) == as_lists(Packed(Tokens(chats, "test"), 256))
