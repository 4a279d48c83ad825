import json

import pytest
from chats_with_masks import curate_chats
from vocabularies import read_pair

from shardwise.loader import Denoising, InputError, Packed, Records, Tokens, Windows


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_a_split_has_what_its_files_hold(chats, split):
    files = sorted(chats.glob(f"data/{split}-*"))
    assert len(files) > 1
    assert list(Records(chats, split)) == [
        json.loads(line) for f in files for line in f.read_bytes().splitlines()
    ]
    stored = [
        ids for file in sorted(chats.glob(f"tokens/{split}-*.bin")) for ids in read_pair(file.with_suffix(""))
    ]
    assert [ids.tolist() for ids in Tokens(chats, split=split)] == stored

    flat, windows = [id for ids in stored for id in ids], Windows(Tokens(chats, split), 50)
    expected = [flat[start : start + 50] for start in range(0, len(flat) - 49, 50)]
    assert [ids.tolist() for ids in windows] == expected
    assert [item["target"].tolist() for item in Denoising(windows, mask_id=0)] == expected


def test_no_split_means_all_records_and_valid_means_validation(chats):
    assert sorted(record["id"] for record in Records(chats)) == list(range(90))
    assert list(Records(chats, "valid")) == list(Records(chats, "validation"))


def test_a_split_without_records_is_an_empty_data_set(tmp_path):
    out = curate_chats(tmp_path, count=5, validation=1e-9, test=0)
    tokens = Tokens(out, "validation")
    for dataset in (Records(out, "validation"), tokens, Windows(tokens, 8), Packed(tokens)):
        assert (len(dataset), list(dataset)) == (0, [])
    with pytest.raises(InputError, match=r"no split 'test'\. Its splits are train, validation\."):
        Records(out, "test")


@pytest.mark.parametrize("kind", [Records, Tokens])
def test_a_split_that_is_not_there_is_refused(chats, tokenized, kind):
    for name in ("dev", ""):
        with pytest.raises(InputError, match="Its splits are train, validation, test"):
            kind(chats, name)
    with pytest.raises(InputError, match="has no splits"):
        kind(tokenized, "train")
