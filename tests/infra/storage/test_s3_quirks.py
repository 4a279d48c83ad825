"""What Amazon's S3 and others do and the test server does not. A stand-in answers in botocore's place."""

import datetime
import os
import tomllib
from pathlib import Path

import aiobotocore.client
import botocore
import botocore.exceptions
import fsspec
import pytest
from web_servers import Server, stay_on_loopback

from shardwise.infra import storage
from shardwise.infra.sizes import GB, TB
from shardwise.infra.storage import s3

OBJECT = {"ContentLength": 3, "ETag": "e", "LastModified": datetime.datetime.now(datetime.UTC)}
ANSWERS = OBJECT | {"UploadId": "u", "CopyPartResult": {"ETag": "e"}}
STATUSES = {"AccessDenied": 403, "InvalidArgument": 400, "NoSuchBucket": 404}


class StandIn(list):
    """Holds the requests. `answer(operation, request, signed)` may return a response or an error's code."""

    answer = staticmethod(lambda operation, request, signed: None)

    def of(self, operation):
        return [request for name, request, _ in self if name == operation]


@pytest.fixture
def environment(monkeypatch):
    stay_on_loopback(monkeypatch)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": "http://127.0.0.1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    s3.S3.clear_instance_cache()
    yield
    s3.S3.clear_instance_cache()


@pytest.fixture
def sent(environment, monkeypatch):
    stand_in = StandIn()

    async def respond(client, operation, request):
        stand_in.append(
            (operation, request, signed := client.meta.config.signature_version != botocore.UNSIGNED)
        )
        if isinstance(answer := stand_in.answer(operation, request, signed), str):
            response = {"Error": {"Code": answer}, "ResponseMetadata": {"HTTPStatusCode": STATUSES[answer]}}
            raise botocore.exceptions.ClientError(response, operation)
        return dict(ANSWERS if answer is None else answer)

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setattr(aiobotocore.client.AioBaseClient, "_make_api_call", respond)
    return stand_in


def test_all_parts_but_the_last_are_equal_and_follow_from_the_total(sent):
    for expected, part in [(0, 8 << 20), (100 * GB, 10_000_000)]:
        sent.clear()
        with storage.Sink("s3://own/a", expected_size=expected) as sink:
            sink.writelines(bytes(size) for size in (3_000_001, 9_000_000, 7, 9_500_000))
        assert [len(request["Body"]) for request in sent.of("UploadPart")] == [
            part,
            part,
            sink.size - 2 * part,
        ]


def test_a_huge_object_is_copied_in_no_more_parts_than_s3_takes(sent, monkeypatch):
    monkeypatch.setattr(s3, "_MOST_PARTS", 100)
    sent.answer = lambda operation, *_: (
        OBJECT | {"ContentLength": TB // 10} if operation == "HeadObject" else None
    )
    storage.move("s3://own/a", "s3://own/b")
    ranges = [request["CopySourceRange"] for request in sent.of("UploadPartCopy")]
    assert ranges == [f"bytes={n * GB}-{(n + 1) * GB - 1}" for n in range(100)]


def test_the_floor_of_s3fs_excludes_a_botocore_that_drops_the_leases_condition():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (floor,) = (line.removeprefix("s3fs>=") for line in project["dependencies"] if line.startswith("s3fs"))
    assert tuple(map(int, floor.split("."))) >= (2026, 9)


def test_the_leases_condition_reaches_botocore(sent):
    s3.connect().call_object("put_object", "s3://own/lease", Body=b"", IfMatch="e")
    assert sent.of("PutObject")[0]["IfMatch"] == "e"


def test_empty_pages_with_a_next_one_are_followed(sent):
    def answer(operation, request, signed):
        if (page := int(request.get("ContinuationToken", 0))) < 2:
            return {"IsTruncated": True, "NextContinuationToken": str(page + 1)}
        return {"Contents": [OBJECT | {"Key": "in/a", "Size": 3}]}

    sent.answer = answer
    assert storage.is_folder("s3://own/in")
    assert [uri for uri, _ in storage.remote_entries("s3://own/in")] == ["s3://own/in/a"]
    assert storage.names("s3://own/in") == ["a"]
    assert storage.unchanged_since("s3://own/in", float("inf")) == {"s3://own/in/a": 3}


@pytest.mark.parametrize("code", ["InternalError", "AccessDenied"])
def test_a_key_that_a_batch_did_not_delete_is_retried_unless_that_was_denied(sent, code):
    def answer(operation, request, signed):
        if operation == "ListObjectsV2":
            return {"Contents": [{"Key": f"in/{name}", "Size": 3} for name in "ab"]}
        return {"Errors": [{"Key": "in/b", "Code": code}] if len(sent.of(operation)) == 1 else []}

    sent.answer = answer
    if code == "AccessDenied":
        with pytest.raises(OSError, match=r"AccessDenied.*in/b"):
            storage.remove_folder("s3://own/in")
    else:
        storage.remove_folder("s3://own/in")
    batches = [
        [found["Key"] for found in request["Delete"]["Objects"]] for request in sent.of("DeleteObjects")
    ]
    assert batches == [["in/a", "in/b"], ["in/b"]][: 1 if code == "AccessDenied" else 2]


@pytest.mark.parametrize("settings", [{}, {"anon": True}])
def test_a_public_bucket_is_read_unsigned_while_ones_own_is_signed(sent, monkeypatch, settings):
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    sent.answer = lambda _, request, signed: (
        None if signed == (request["Bucket"] == "own") else "AccessDenied"
    )
    assert storage.info("s3://public/a").size == storage.info("s3://public/b").size == 3
    storage.write_bytes("s3://own/a", b"abc")
    assert storage.info("s3://own/a").size == 3
    assert [signed for _, _, signed in sent] == [True, False, False, True, True]


@pytest.mark.parametrize("unsigned", STATUSES)
def test_a_denied_folder_stays_denied_whatever_an_unsigned_request_is_told(sent, unsigned):
    sent.answer = lambda _, request, signed: "AccessDenied" if signed else unsigned
    with pytest.raises(PermissionError, match="denied access"):
        list(storage.remote_entries("s3://own/in/closed"))


def test_the_requester_pays_only_when_told_to(sent, monkeypatch):
    def answer(operation, request, signed):
        return (
            None if request["Bucket"] == "own" or (signed and request.get("RequestPayer")) else "AccessDenied"
        )

    sent.answer = answer
    with pytest.raises(PermissionError, match="FSSPEC_S3_REQUESTER_PAYS=true"):
        storage.info("s3://paid/a")
    settings = {}
    fsspec.config.set_conf_env(settings, {"FSSPEC_S3_REQUESTER_PAYS": "true"})
    monkeypatch.setitem(fsspec.config.conf, "s3", settings["s3"])
    assert storage.info("s3://paid/a").size == storage.open_read("s3://paid/a").size == 3
    assert not list(storage.remote_entries("s3://paid/in"))
    storage.write_bytes("s3://own/a", b"abc")
    assert len(sent.of("PutObject")) == 1


class RoleAndBuckets(Server):
    """A machine's metadata service, which fails its first `misses` look-ups, and S3 with a public bucket."""

    misses = 0

    def answer(self, path, query, request):
        if path.startswith("latest/"):
            if path.endswith("credentials/") and (misses := self.misses):
                self.misses = misses - 1
                return 500, {}, b""
            keys = {
                "AccessKeyId": "role",
                "SecretAccessKey": "s",
                "Token": "t",
                "Expiration": "2100-01-01T00:00:00Z",
            }
            return 200, {}, keys if path.endswith("credentials/reader") else b"reader"
        if path.startswith("public/") or "Credential=role/" in request.headers.get("Authorization", ""):
            return 200, {}, b"abc"
        return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"


@pytest.fixture
def machine(environment, monkeypatch):
    with RoleAndBuckets() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        yield server


def test_a_missed_look_up_of_the_role_is_retried(machine):
    machine.misses = 1
    assert storage.read_bytes("s3://own/a") == b"abc"
    assert not machine.misses


def test_without_keys_a_public_bucket_is_read_and_a_private_one_asks_for_them(machine):
    machine.misses = 100
    assert storage.read_bytes("s3://public/a") == b"abc"
    with pytest.raises(PermissionError, match="no S3 keys"):
        storage.read_bytes("s3://own/a")
