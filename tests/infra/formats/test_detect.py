import gzip
import io
import pickle
import random
import subprocess
import sys
import tarfile
import types
import zipfile

import pytest
from staged import format_of, records, saved

from shardwise.infra.errors import DamagedSource, InputError
from shardwise.infra.formats.detect import NotData
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.registry import FORMATS, InputFormat

LINES = '{"text": "a"}\n{"text": "b"}\n'
NOISE = random.Random(0).randbytes(2000)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        *[
            (name, LINES, "jsonl")
            for name in ("a.JSONL", "a.json", "a.txt", "a.csv", "a.gz", "a.parquet", "a")
        ],
        ("a.jsonl", "\ufeff\r\n" + LINES, "jsonl"),
        ("a.jsonl", '{"text": "a"\n' + LINES, "jsonl"),
        ("a.json", '{"text": "a"\n{"text": "b"}\n', "jsonl"),
        ("a.jsonl", '{\n{"text": "b"}\n', "jsonl"),
        ("a.jsonl", '[INFO] started\n{"text": "b"}\n', "jsonl"),
        ("a.jsonl", '["a"\n' + LINES, "jsonl"),
        ("a.jsonl", '["a"]\n["b"]\n', "jsonl"),
        ("a.jsonl", '{"id": 1, "spans": [{"a": 1}]}\n', "jsonl"),
        ("a.json", '{"messages": [{"role": "user"}]}', "jsonl"),
        ("a.json", '{"spans": [{"a": "' + "x" * 200_000 + '"}]}\n' + '{"spans": []}\n', "jsonl"),
        *[(name, "", "jsonl") for name in ("a.csv", "a.parquet", "a.json")],
        ("a.jsonl", '[{"text": "a"}]', "json"),
        ("a.txt", '[\n{"text": "a"}\n]', "json"),
        ("a.json", '{\n "text": "a"\n}', "json"),
        ("a.txt", "id\ttext\n1\ta b\n", "csv"),
        ("a.json", "id,text\n1,a b\n", "csv"),
        ("a.txt", "Hello, world\nGoodbye, all\n", "text"),
        ("a.txt", "Question, answer\nGoodbye, all\n", "text"),
        ("a.txt", "[1] A footnote\n{braces}\n", "text"),
        ("a.txt", "PAR1 is a receptor\nBZh9\n", "text"),
        ("train.en", "A sentence.\n", "text"),
        ("a.txt", "WARC/1.0\r\nWARC-Type: conversion\r\n", "wet"),
    ],
    ids=lambda value: value[:20],
)
def test_content_wins_over_the_name(tmp_path, name, content, expected):
    found = format_of(saved(tmp_path / name, content))
    assert (found.name, found.direct, found.tabular) == (expected, expected == "jsonl", False)
    assert pickle.loads(pickle.dumps(found)) == found


@pytest.mark.parametrize(
    "content", [gzip.compress(LINES.encode()), LINES.encode("utf-16"), LINES.replace("\n", "\r")]
)
def test_only_plain_utf8_lines_are_direct(tmp_path, content):
    found = format_of(saved(tmp_path / "a.jsonl", content))
    assert (found.name, found.direct) == ("jsonl", False)


def test_the_format_can_be_insisted_on(tmp_path):
    assert format_of(saved(tmp_path / "a.py", LINES), format="text").name == "text"
    assert format_of(saved(tmp_path / "a.txt", "a;b\n1;2\n"), format="csv").name == "csv"


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, LINES)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.bin", NOISE, "binary"),
        ("a.py", "print(1)\n", "read.format=text"),
        ("a.zip", zipped("a.jsonl"), "unpack"),
        ("a.tar.gz", gzip.compress(tarfile.TarInfo("a.jsonl").tobuf()), "unpack"),
        ("a.xlsx", zipped("[Content_Types].xml"), "save it as CSV"),
        ("a.warc", "WARC/1.0\r\nWARC-Type: response\r\n", "WET files"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_foreign_files_are_not_data(tmp_path, name, content, reason):
    with pytest.raises(NotData, match=name) as caught:
        format_of(saved(tmp_path / name, content))
    assert reason in pickle.loads(pickle.dumps(caught.value)).reason


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("a.jsonl", NOISE, DamagedSource, "binary data"),
        ("a.jsonl", bytes(500), DamagedSource, "binary data"),
        ("a.csv", NOISE, DamagedSource, "binary data"),
        ("a.txt.gz", NOISE, DamagedSource, "binary data"),
        ("a.parquet", NOISE, DamagedSource, "does not begin as parquet"),
        ("a.csv", "<!DOCTYPE html><html>", DamagedSource, "failed download"),
        ("a.csv", zipped("[Content_Types].xml"), InputError, "spreadsheet"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", InputError, "git lfs pull"),
        ("a.json", '// exported\n[\n{"text": "a"}\n]', InputError, "'// exported' above its JSON"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_claims_to_be_data_is_never_skipped(tmp_path, name, content, error, message):
    with pytest.raises(error, match=message) as caught:
        format_of(saved(tmp_path / name, content))
    assert not isinstance(caught.value, NotData)


@pytest.mark.parametrize("options", [{"encoding": "klingon"}, {"encoding": "hex"}, {"separator": "::"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ReadOptions(**options)


def test_the_driver_does_not_load_numba():
    code = "import sys, shardwise.infra.formats.staging; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_options_load_no_reader():
    code = "import sys, shardwise.infra.formats.options; print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_new_format_needs_only_its_module_and_a_row(tmp_path, monkeypatch):
    module = types.SimpleNamespace(
        recognises=lambda head: head.startswith("<html>"),
        record_lines=lambda uri, blocks, layout, options: [b'{"text": "%b"}\n' % b"".join(blocks)[6:]],
    )
    monkeypatch.setitem(sys.modules, "shardwise.infra.formats.page", module)
    monkeypatch.setitem(FORMATS, "html", InputFormat("html?", "page", has_signature=True))
    for name in ("a.html", "b"):
        assert records(saved(tmp_path / name, "<html>hello")) == [{"text": "hello"}]
