"""The Hub, Google Cloud Storage and Azure, through their clients. `make test-optional` installs two."""

import base64
import sys
from pathlib import Path

import fsspec
import inline
import pytest
from buckets import placeless
from corpora import kept, write_jsonl
from web_servers import Azure, Gcs, Hub, stay_on_loopback

from shardwise.flows import InputError, Recipe
from shardwise.flows.serving.parameters import with_parameters
from shardwise.infra import storage
from shardwise.infra.storage import stores
from shardwise.infra.storage.listing import list_inputs


@pytest.fixture(params=["hf", "gs", "az"])
def store(request, monkeypatch):
    """A server, with its address as `root`."""
    stay_on_loopback(monkeypatch)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    package, kind, root = {
        "hf": ("huggingface_hub", Hub, "hf://datasets/vell/tides"),
        "gs": ("gcsfs", Gcs, "gs://tides"),
        "az": ("adlfs", Azure, "az://tides"),
    }[request.param]
    pytest.importorskip(package)
    with kind() as server:
        key = base64.b64encode(b"for tests").decode()
        settings = {
            "hf": {"endpoint": server.url, "token": False},
            "gs": {"endpoint_url": server.url, "token": "anon"},
            "az": {"connection_string": f"AccountName=vell;AccountKey={key};BlobEndpoint={server.url}/vell"},
        }
        monkeypatch.setitem(fsspec.config.conf, request.param, settings[request.param])
        server.root = root
        yield server


def listed(*inputs):
    return [file.info.uri for file in list_inputs(inputs, []).files]


def test_a_folder_gives_what_it_gives_locally(store, sample, tmp_path):
    store.files, expected = sample
    inline.curate([f"{store.root}/in"], tmp_path / "out", shard_size="25KB")
    assert placeless(tmp_path / "out", f"{store.root}/in") == expected
    assert inline.curate([f"{store.root}/in/"], tmp_path / "out").run.bytes_scanned == 0


def test_files_globs_and_the_whole_store_are_listed_afresh(store):
    store.files = dict.fromkeys(["in/a é.jsonl", "in/deep/b.jsonl", "in/c.txt", "inner.jsonl"], b"{}")
    first, deep, text, inner = (f"{store.root}/{name}" for name in store.files)
    assert listed(f"{store.root}/in/**/*.jsonl") == [first, deep]
    assert listed(f"{store.root}/in/?.txt", first) == [text, first]
    del store.files["in/c.txt"]
    assert listed(store.root) == [first, deep, inner]
    for absent in (text, f"{store.root}-not/in"):
        with pytest.raises(InputError, match="does not exist"):
            listed(absent)


@pytest.mark.parametrize("given", ["in", "in/a.jsonl"])
def test_changed_content_is_noticed(store, tmp_path, given):
    for text in ("old", "new", "longer"):
        store.files["in/a.jsonl"] = b'{"text": "%b"}\n' % text.encode()
        inline.curate([f"{store.root}/{given}"], tmp_path / "out", steps={})
        assert kept(tmp_path / "out") == [{"text": text}]


def test_reads_are_ranged(store):
    store.files["a"] = content = bytes(range(256)) * 12_000
    assert storage.read_ranges(f"{store.root}/a", [2_000_000], [2_000_100]) == [content[2_000_000:][:100]]
    assert store.bytes_sent < 100_000


def test_a_caller_stays_in_the_allowed_folder(store, tmp_path):
    store.files = dict.fromkeys(["open/a.jsonl", "open-not/b.jsonl"], b"{}")
    served = Recipe(inputs=tmp_path / "in", output=tmp_path / "out", allow={"inputs": f"{store.root}/open"})
    for given in ("open-not", "open/../open-not", "open/%2e%2e/open-not", "open/a::local://b", "*"):
        with pytest.raises(InputError, match=r"not allowed|not supported"):
            with_parameters(served, {"inputs": [f"{store.root}/{given}"]})
    assert not store.requests
    assert with_parameters(served, {"inputs": [f"{store.root}/open/*.jsonl"]})


@pytest.mark.parametrize("store", ["hf"], indirect=True)
@pytest.mark.parametrize("revision", ["main", "refs/convert/parquet", "refs%2Fconvert%2Fparquet"])
def test_a_revision_on_the_hub(store, revision):
    store.files["in/a.parquet"], root = b"abc", f"{store.root}@{revision}"
    assert listed(root) == [f"{root}/in/a.parquet"]
    assert storage.read_bytes(f"{root}/in/a.parquet") == b"abc"


@pytest.mark.parametrize("store", ["hf"], indirect=True)
def test_a_mirror_that_ignores_ranges_is_an_error_and_not_wrong_bytes(store):
    store.files["a"], store.ranges = bytes(range(200)), False
    with pytest.raises(OSError, match="the server sent 200 bytes"):
        storage.read_ranges(f"{store.root}/a", [100], [110])


@pytest.mark.parametrize(("scheme", "package"), [("gs", "gcsfs"), ("az", "adlfs"), ("abfss", "adlfs")])
def test_a_missing_package_is_named_with_its_command(monkeypatch, tmp_path, scheme, package):
    stay_on_loopback(monkeypatch)
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, scheme, raising=False)
    with pytest.raises(InputError, match=f"Run: pip install {package}"):
        inline.curate([f"{scheme}://tides/in"], tmp_path / "out")


def test_links_are_followed_as_on_a_disk(monkeypatch, tmp_path):
    class LikeSftp(fsspec.AbstractFileSystem):
        """Its listing describes a link itself, and `info` what the link leads to."""

        protocol = "linked"

        def ls(self, path, detail):
            folder = Path("/", self._strip_protocol(path).partition("/")[2])
            return [{"name": str(file), "type": "link", "size": 1} for file in folder.iterdir()]

        def info(self, path):
            file = Path("/", self._strip_protocol(path).partition("/")[2])
            status = file.stat()
            return {"type": "directory" if file.is_dir() else "file", "size": status.st_size, "mtime": 1}

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "linked", LikeSftp)
    file, root = write_jsonl(tmp_path / "deep/a.jsonl", ["a"]), f"linked://host{tmp_path}"
    (found,) = list_inputs([root], []).files
    assert (found.info.uri, found.info.size) == (f"{root}/deep/a.jsonl", file.stat().st_size)
    (tmp_path / "b.jsonl").symlink_to("gone")
    with pytest.raises(InputError, match="a link to nothing"):
        listed(root)


def test_a_packages_error_loses_its_secrets():
    with pytest.raises(OSError, match="Denied") as raised, stores._plain_errors("az://tides/a"):
        raise RuntimeError("Denied: https://ann:hunter2@vell.test/a?sv=1&sig=hunter2")
    assert "hunter2" not in str(raised.value)
