import gzip
import json
import random
import re

import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers
from buckets import download, placeless, published, upload
from corpora import article, mixed_texts, write_jsonl

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.verify import problems
from shardwise.flows.cli.why import show_why
from shardwise.infra import storage
from shardwise.infra.output.folder import Output
from shardwise.infra.output.manifest import published_manifest
from shardwise.infra.storage import s3
from shardwise.infra.storage.listing import list_inputs


def listed(*inputs):
    return [file.info.uri for file in list_inputs(inputs, []).files]


def is_listing(method, path):
    return "list-type" in path


@pytest.fixture
def short_retries(monkeypatch):
    monkeypatch.setattr(s3, "RETRY_SECONDS", 0.3)
    monkeypatch.setattr(s3, "FIRST_RETRY_SECONDS", 0.3)


@pytest.fixture
def reconnect(monkeypatch):
    def change(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        s3.S3.clear_instance_cache()

    yield change
    s3.S3.clear_instance_cache()


def test_every_kind_of_source_gives_what_it_gives_locally(bucket, tmp_path, capsys):
    texts, folder = mixed_texts(150), tmp_path / "in"
    write_jsonl(folder / "a [1] é+%20.jsonl", [*texts[:50], {"other": 1}])
    packed = write_jsonl(folder / "b.jsonl.gz", [{"text": text} for text in texts[50:100]])  # no ids
    packed.write_bytes(gzip.compress(packed.read_bytes()))
    pq.write_table(pa.table({"text": texts[100:]}), folder / "c.parquet", row_group_size=20)
    (folder / "empty.jsonl").touch()
    local = inline.curate([folder], tmp_path / "local")
    out = f"{bucket}/out[1]"

    remote = inline.curate([upload(folder, f"{bucket}/in")], out, shard_size="25KB")

    assert remote.counts == local.counts
    assert placeless(download(out, tmp_path / "got"), f"{bucket}/in") == placeless(tmp_path / "local", folder)
    assert not list(problems(Output(out), published_manifest(out)))
    assert not any("band" in uri for uri, _ in s3.connect().objects_under(f"{out}/.shardwise"))
    show_why(out, "r0")
    assert "kept" in capsys.readouterr().out.lower()


def test_three_nights_equal_one_run_and_touch_no_earlier_file(bucket, proxy, tmp_path):
    texts, out, before = mixed_texts(180), f"{bucket}/out", {}
    for night in range(3):
        file = write_jsonl(tmp_path / f"in/{night}.jsonl", texts[night * 60 :][:60], prefix=f"{night}-")
        storage.write_bytes(f"{bucket}/in/{file.name}", file.read_bytes())
        assert inline.curate([f"{bucket}/in"], out).run.bytes_scanned == file.stat().st_size
        assert before.items() < published(out).items()
        before = published(out)

    pool = inline.InlinePool()
    proxy.reset()
    inline.curate([f"{bucket}/in"], out, pool)
    assert not pool.attempts
    read = {path.rpartition("/")[2] for _, path in proxy.requests if "/work/" in path or "/data/" in path}
    assert read == {"statistics.json", "checked"}  # for the report, and the cache's marker
    assert published(out) == before
    inline.curate([tmp_path / "in"], tmp_path / "fresh")
    got = download(out, tmp_path / "got")
    assert placeless(got, f"{bucket}/in") == placeless(tmp_path / "fresh", tmp_path / "in")


def test_a_changed_object_replaces_its_files_and_work_may_be_local(bucket, tmp_path):
    out = f"{bucket}/out"
    for text in ("old", "new"):
        storage.write_bytes(f"{bucket}/in.jsonl", json.dumps({"text": text}).encode())
        inline.curate([f"{bucket}/in.jsonl"], out, work_dir=tmp_path / "work")
    (path,) = [path for path in published(out) if path.startswith("data/")]
    assert b"new" in storage.read_bytes(f"{out}/{path}")


def test_listings_are_fresh_and_whole_though_pages_fail(bucket, proxy):
    names = [f"{bucket}/in/{n:04d}.jsonl" for n in range(1003)]
    s3.connect().pipe(dict.fromkeys(names[:-1], b"{}"), batch_size=8)
    s3.connect().call_object("put_object", f"{bucket}/in/", Body=b"")  # as consoles mark a folder
    assert listed(f"{bucket}/in") == names[:-1]
    storage.write_bytes(names[-1], b"{}")

    left = proxy.fail([503, "drop", "cut"], lambda method, path: "continuation-token" in path)
    assert listed(f"{bucket}/in/") == names
    assert not left
    assert listed(f"{bucket}/i?/100*.jsonl") == names[1000:]
    assert [method for method, _ in proxy.requests].count("HEAD") < 10  # listings give the fingerprints
    assert len(storage.unchanged_since(f"{bucket}/in", float("inf"))) >= 1003


@pytest.mark.parametrize("fault", [403, 503, "drop"])
def test_a_listing_that_fails_is_not_taken_for_deletion(bucket, proxy, short_retries, fault):
    for folder in "ab":
        storage.write_bytes(f"{bucket}/in/{folder}/x.jsonl", json.dumps({"text": folder}).encode())
    inline.curate([f"{bucket}/in"], out := f"{bucket}/out", steps="exact")
    before = published(out)
    proxy.fault = lambda method, path: fault if is_listing(method, path) and "in%2Fb" in path else None
    with pytest.raises(InputError, match=r"Cannot read s3://tests/.*/in/b"):
        inline.curate([f"{bucket}/in"], out, steps="exact", forget_missing=True)
    assert published(out) == before


def test_reads_are_ranged(bucket, proxy):
    content = random.Random(0).randbytes(3_000_000)
    storage.write_bytes(uri := f"{bucket}/file", content)
    proxy.reset()
    with storage.open_read(uri) as file:
        file.seek(2_000_000)
        assert file.read(100) == content[2_000_000:][:100]
        file.seek(2_999_998)
        assert file.read(8) == content[-2:]
    assert storage.read_ranges(uri, [5, 9, 3_000_000], [9, 9, 3_000_000]) == [content[5:9], b"", b""]
    assert storage.read_ranges(uri, [7], [7]) == [b""]
    assert proxy.bytes_sent < 100_000


def test_read_ahead_grows_with_a_long_read(bucket, proxy):
    content = random.Random(0).randbytes(4_000_000)
    storage.write_bytes(uri := f"{bucket}/file", content)
    proxy.reset()
    with storage.open_read(uri) as file:
        assert b"".join(iter(lambda: file.read(10_000), b"")) == content
    assert 4 < [method for method, _ in proxy.requests].count("GET") < 10


def test_throttling_and_dropped_connections_are_outlasted_in_the_middle_of_a_file(bucket, proxy):
    content, uri = random.Random(0).randbytes(9_000_000), f"{bucket}/file"
    left = proxy.fail([503, "drop", "lose"], lambda method, path: "partNumber=2" in path)
    with storage.Sink(uri) as sink:
        for start in range(0, len(content), 1 << 20):
            sink.write(content[start : start + (1 << 20)])
    assert not left
    left = proxy.fail([None, "cut", 429, None, 502], lambda method, path: method == "GET")
    assert b"".join(storage.read_blocks(uri)) == content
    assert not left


def test_denied_access_is_not_retried(bucket, proxy, reconnect, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [article(0)])
    reconnect(AWS_ACCESS_KEY_ID=servers.READER)
    with pytest.raises(InputError, match=r"Cannot write to s3://.*denied access"):
        inline.curate([source], f"{bucket}/out")
    assert [method for method, _ in proxy.requests].count("PUT") == 1

    reconnect(AWS_SECRET_ACCESS_KEY="wrong")
    proxy.reset()
    with pytest.raises(InputError, match=r"Cannot read s3://.*denied access"):
        inline.curate([f"{bucket}/in"], tmp_path / "out")
    # It is tried as a file and then as a folder, each with and without a signature.
    assert [method for method, _ in proxy.requests] == ["HEAD", "HEAD", "GET", "GET"]


def test_keys_that_may_see_only_inside_the_two_folders_are_enough(bucket, proxy):
    storage.write_bytes(f"{bucket}/in/a.jsonl", b'{"text": "a"}')
    inside = re.compile(r"(/|%2F)(in|out)(/|%2F)")
    proxy.fault = lambda method, path: None if method == "POST" or inside.search(path) else 403
    assert inline.curate([f"{bucket}/in"], f"{bucket}/out", steps="exact").counts.kept == 1


def test_an_outage_fails_the_run_plainly_and_the_next_resumes(bucket, proxy, short_retries, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", mixed_texts(40))
    proxy.fault = lambda method, path: "drop" if method == "PUT" and "/out/removed/" in path else None
    with pytest.raises(ShardwiseError, match="S3 kept failing"):
        inline.curate([source], out := f"{bucket}/out")
    assert storage.info(f"{out}/manifest.json") is None
    proxy.reset()
    assert inline.curate([source], out).run.bytes_scanned == 0
    assert not list(problems(Output(out), published_manifest(out)))


@pytest.mark.parametrize(
    ("output", "error"),
    [
        ("s3://absent/out", "no such bucket"),
        ("s3://", "names no bucket"),
        ("s3://key:hunter2@tests/out", "cannot hold keys"),
        ("{bucket}", "is not empty"),
    ],
)
def test_an_unusable_output_is_refused(bucket, proxy, tmp_path, output, error):
    proxy.fault = lambda method, path: (
        404 if path.startswith("/absent") else None
    )  # SeaweedFS would create it
    storage.write_bytes(f"{bucket}/theirs.txt", b"mine")
    with pytest.raises(InputError, match=error) as raised:
        inline.curate([write_jsonl(tmp_path / "in.jsonl", ["a"])], output.format(bucket=bucket))
    assert "hunter2" not in str(raised.value)


def test_removing_a_folder_takes_its_name_literally(bucket):
    for name in ("a*", "ab", "a*b"):
        storage.write_bytes(f"{bucket}/{name}/x", b"x")
    storage.remove_folder(f"{bucket}/a*")
    assert sorted(storage.unchanged_since(bucket, float("inf"))) == [f"{bucket}/a*b/x", f"{bucket}/ab/x"]
