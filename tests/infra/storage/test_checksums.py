"""The two kinds of checksum. The state of an earlier release has the published kind for scratch files too."""

import hashlib

import pytest

from shardwise.infra.shards import Job
from shardwise.infra.storage import checksums


@pytest.mark.parametrize("durable", [False, True])
def test_a_file_matches_its_checksum_until_it_changes(tmp_path, durable):
    with (job := Job([], 0, str(tmp_path))).create("file", durable) as sink:
        sink.writelines([b"some ", b"bytes"])
    checksum = job.files["file"].checksum
    assert checksums.matches(checksum, [b"so", b"me bytes"])
    assert not checksums.matches(checksum, [b"some bites"])
    assert (checksum == f"sha256:{hashlib.sha256(b'some bytes').hexdigest()}") == durable


@pytest.mark.parametrize("checksum", ["", "md5:d41d8cd98f00b204e9800998ecf8427e"])
def test_a_checksum_of_an_unknown_kind_matches_nothing(checksum):
    assert not checksums.matches(checksum, [])
