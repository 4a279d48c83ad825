import random
from urllib.parse import unquote

import pytest

from shardwise.flows import InputError
from shardwise.flows.cli.export import export_tokens
from shardwise.flows.recipe.loading import build_recipe
from shardwise.infra import storage
from shardwise.infra.output.folder import Output


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("HTTPS://Vell.Test:443/a b/lang%3den/%c3%a9/", "https://vell.test/a%20b/lang=en/%C3%A9"),
        ("https://vell.test/refs%2fpr/100%.jsonl?download=1", "https://vell.test/refs%2Fpr/100%25.jsonl"),
        ("http://[::1]:8000/a@b", "http://[::1]:8000/a@b"),
        ("hf://datasets/vell/tides@v1/part-?.jsonl", "hf://datasets/vell/tides@v1/part-?.jsonl"),
        ("abfs://tides@vell.dfs.core.windows.net/a/", "abfs://tides@vell.dfs.core.windows.net/a"),
        ("s3://tides/a::b/../?ear=1", "s3://tides/a::b/../?ear=1"),
        ("local:///in/../a::b", "/a::b"),
    ],
)
def test_canonical_forms(given, expected):
    assert storage.absolute(given) == expected


@pytest.mark.parametrize(
    "address",
    [
        *(
            "https://ann:hunter2@vell.test/a",
            "https://hunter2@vell.test/a",
            "https://ann:x/hunter2@vell.test",
        ),
        *(
            "https://vell.test/a?Expires=1&Signature=hunter2",
            "https://vell.test/a?hunter2",
            "http://v/a#hunter2",
        ),
        *(
            "az://tides/a?sv=1&sig=hunter2",
            "s3://tides/a?X-Amz-Signature=hunter2",
            "sftp://ann:hunter2@vell/a",
        ),
        *("simplecache::https://ann:hunter2@vell.test/a", "zip://a::https://vell.test/a.zip?key=hunter2"),
    ],
)
def test_a_secret_is_refused_wherever_a_recipe_has_an_address_and_never_repeated(address):
    places = [
        *({name: address} for name in ("inputs", "output", "work_dir")),
        {"allow": {"inputs": address}},
        {"steps": {"decontaminate": {"against": address}}},
    ]
    for place in places:
        with pytest.raises(InputError) as raised:
            build_recipe(None, {"inputs": "in", "output": "out"} | place)
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("address", ["https://vell.test/out", "gs://tides/out", "hf://datasets/vell/tides"])
def test_only_local_disks_and_s3_are_written_to(address, tmp_path):
    for write in (
        lambda: Output(address),
        lambda: Output(str(tmp_path), work_dir=address),
        lambda: export_tokens(str(tmp_path), f"{address}/train", "megatron"),
        lambda: storage.write_bytes(f"{address}/a", b""),
    ):
        with pytest.raises(InputError, match=r"inputs only\. Give a local path or an s3:// URI"):
            write()


def test_parents_end_at_what_can_be_listed():
    for top in (
        "s3://tides",
        "https://vell.test",
        "hf://datasets/vell/tides@refs/pr/1",
        "hf://vell/model",
        "/",
    ):
        assert storage.parent(storage.join(top, "a")) == top
        assert storage.parent(top) is None


def test_whatever_counts_as_inside_stays_inside_however_a_server_decodes_it():
    rng, root, inside = random.Random(0), "https://vell.test/open", 0
    pieces = [*"./\\;a%\t?#@", "..", "/", "%2e", "%2E", "%2f", "%5c", "%25", "2e", "::", "%00"]
    for _ in range(5000):
        try:
            uri = storage.absolute(root + "".join(rng.choices(pieces, k=rng.randint(1, 6))))
        except InputError:
            continue
        assert storage.absolute(uri) == uri
        if storage.is_within(uri, root):
            inside += 1
            parts = unquote(unquote(unquote(uri))).replace("\\", "/").split("/")
            assert parts[2:4] == ["vell.test", "open"]
            assert ".." not in [part.partition(";")[0] for part in parts]
    assert inside > 50
