import pytest
from chats_with_masks import curate_chats
from corpora import write_jsonl
from inline import curate
from vocabularies import byte_level, prose, save, steps


@pytest.fixture(scope="session")
def tokenized(tmp_path_factory):
    """An output of several data files, with tokens."""
    folder = tmp_path_factory.mktemp("tokenized")
    source = write_jsonl(folder / "in.jsonl", [prose(n, n % 13) for n in range(103)])
    tokenizer = save(folder, byte_level(before=["<s>"], after=["</s>"]))
    assert len(curate(source, folder / "out", steps=steps(tokenizer), shard_size="12KB").data) > 2
    return folder / "out"


@pytest.fixture(scope="session")
def chats(tmp_path_factory):
    """An output with three splits of several data files each, and loss masks."""
    return curate_chats(tmp_path_factory.mktemp("chats"))
