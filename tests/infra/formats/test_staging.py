"""Compression, encodings, JSON Lines, plain text and WET."""

import bz2
import errno
import gzip
import lzma
import random
import re

import pytest
from staged import WriteOnly, format_of, in_blocks, parsed, records, saved, staged

from shardwise.infra.errors import DamagedSource
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.staging import stage
from shardwise.infra.formats.streams import BLOCK, read_blocks, zstd
from shardwise.infra.formats.text import plain_text
from shardwise.infra.formats.text.encoding import to_utf8, with_lf

LINES = (
    '{"text": "Grüße\u2028\u2029\u0085😀", "n": [1152921504606846977, 18446744073709551621, 2.0, 0.3]}\n'
    "\n"
    '{"text":"\\ud800","id":"00042","day":"2019-04-07","x":NaN}\n'
    '{"text": "broken"\n'
)
PACKERS = {"gzip": gzip.compress, "zstd": zstd.compress, "bzip2": bz2.compress, "xz": lzma.compress}
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_keep_their_bytes_and_numbers(tmp_path, encoding, newline):
    content = LINES.rstrip().replace("\n", newline).encode(encoding)
    assert staged(saved(tmp_path / "a.jsonl", gzip.compress(content))) == LINES.encode()


@each_packer
def test_joined_and_padded_members_are_all_read(tmp_path, pack):
    content = pack(LINES.encode()) + pack(b"") + bytes(4) + pack(LINES.encode() * 5000) + bytes(8)
    assert staged(saved(tmp_path / "a.jsonl", content)) == LINES.encode() * 5001


@pytest.mark.parametrize("name", PACKERS)
def test_any_block_size_gives_the_same_bytes(tmp_path, name):
    path = saved(tmp_path / "a", PACKERS[name](LINES.encode()) * 3)
    for size in range(1, 200, 7):
        blocks = list(read_blocks(str(path), [name], size=size))
        assert b"".join(blocks) == LINES.encode() * 3
        assert max(map(len, blocks)) <= size


@each_packer
def test_an_archive_cut_anywhere_is_damaged(tmp_path, pack):
    member = pack(LINES.encode())
    for cut in range(1, len(member), 3):
        with pytest.raises(DamagedSource, match=r"a\.jsonl is damaged"):
            staged(saved(tmp_path / "a.jsonl", member + member[:cut]))


@each_packer
def test_a_corrupt_later_member_is_not_taken_for_the_end(tmp_path, pack):
    with pytest.raises(DamagedSource, match="corrupt"):
        staged(saved(tmp_path / "a.jsonl", pack(LINES.encode() * 1000) + b"??" + pack(b"{}")[2:]))


def test_long_windows_skippable_frames_and_double_compression(tmp_path):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    content = b"\x50\x2a\x4d\x18" + bytes(4) + packer.compress(LINES.encode()) + packer.flush()
    assert staged(saved(tmp_path / "a", gzip.compress(content))) == LINES.encode()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), OSError("refused")])
def test_a_full_disk_is_not_damage(tmp_path, error):
    class Full(WriteOnly):
        def write(self, data):
            raise error

    path = saved(tmp_path / "a.jsonl", gzip.compress(LINES.encode() * 10_000))
    with pytest.raises(OSError, match=r"space|refused") as caught:
        stage(str(path), format_of(path), ReadOptions(), Full(), lambda size: None)
    assert caught.value is error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_blocks_may_end_anywhere(encoding):
    content = LINES.replace("\n", "\r\n").encode(encoding)
    for seed in range(50):
        blocks = to_utf8(in_blocks(content, random.Random(seed), 4), encoding.removesuffix("-sig"))
        assert b"".join(with_lf(blocks, lone_cr=True)) == LINES.encode()


def texts(path, **options):
    return [line["text"] if isinstance(line, dict) else line for line in records(path, **options)]


@pytest.mark.parametrize("text", ["café", "„Gruß“ für 5 €", "«\xa0été\xa0»", "It’s… ação — ÄÖÜ"])
@pytest.mark.parametrize("before", [0, 2 * BLOCK - 5])
def test_windows_1252_is_found_however_late(tmp_path, text, before):
    path = saved(tmp_path / "a.txt", f"{'x' * before}\n{text}\n".encode("cp1252"))
    assert texts(path)[1] == text


def test_an_accent_beyond_what_detection_reads_is_rejected(tmp_path):
    _, late = texts(saved(tmp_path / "a.txt", b"x" * 5 * BLOCK + b"\ncaf\xe9\n"))
    assert "read.encoding" in late.reason


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Привет, как дела", "cp1251"), ("これは日本語です", "shift_jis"), ("这是一个中文句子", "gbk")],
)
def test_other_code_pages_are_found(tmp_path, text, encoding):
    assert texts(saved(tmp_path / "a.txt", text.encode(encoding))) == [text]


@pytest.mark.parametrize(
    ("saved_as", "named"),
    [("mac_roman", "mac_roman"), ("cp850", "cp850"), ("utf-16-le", "utf-16"), ("utf-16", "utf-16")],
)
def test_an_encoding_can_be_named(tmp_path, saved_as, named):
    text = "Grüße für Müller und Söhne"
    assert texts(saved(tmp_path / "a.txt", text.encode(saved_as)), encoding=named) == [text]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_mark_gives_the_byte_order_of_a_named_encoding(tmp_path, encoding):
    assert texts(saved(tmp_path / "a.txt", "\ufeffé".encode(f"{encoding}-be")), encoding=encoding) == ["é"]


@pytest.mark.parametrize("content", ["é", '{"text": "é"}'])
def test_a_named_encoding_always_wins(tmp_path, content):
    assert texts(saved(tmp_path / "a", content), encoding="cp1252") == ["Ã©"]


@pytest.mark.parametrize(
    "text", ["Привет, как дела у тебя", "这是句子\n也是句子\n还是句子\n句子", "a few words"]
)
def test_utf16_without_a_mark(tmp_path, text):
    assert texts(saved(tmp_path / "a.txt", text.encode("utf-16-le"))) == text.split("\n")


def test_a_stray_nul_is_not_utf16(tmp_path):
    lines = ["A café\0", *["and more words"] * 10]
    assert texts(saved(tmp_path / "a.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize(
    ("content", "encoding"),
    [("é\nb".encode() + b"\xff\nc", "utf-8"), ("é\nb\ud800\nc".encode("utf-16", "surrogatepass"), "utf-16")],
)
def test_only_the_undecodable_line_is_rejected(tmp_path, content, encoding):
    first, second, third = texts(saved(tmp_path / "a.txt", content), encoding=encoding)
    assert (first, third) == ("é", "c")
    assert "read.encoding" in second.reason


def test_damaged_utf16_asks_for_its_encoding(tmp_path):
    with pytest.raises(DamagedSource, match=r"read\.encoding"):
        texts(saved(tmp_path / "a.txt", "é\nb\ud800\nc".encode("utf-16", "surrogatepass")))


def test_a_damaged_byte_does_not_turn_json_into_a_code_page(tmp_path):
    content = '["é", "'.encode() + b'\xff"]'
    assert staged(saved(tmp_path / "a.json", content)) == '{"text":"é"}\n{"text":"'.encode() + b'\xff"}\n'


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("line", ["a\u2028b", "  c", None, None, "d"]),
        ("paragraph", ["a\u2028b\n  c", "d"]),
        ("file", ["a\u2028b\n  c\n \n\nd"]),
    ],
)
def test_text_units(tmp_path, unit, expected):
    assert texts(saved(tmp_path / "a.txt", "a\u2028b\r\n  c\r\n \r\n\r\nd"), text_unit=unit) == expected


@pytest.mark.parametrize("unit", ["line", "paragraph"])
def test_text_in_any_blocks_equals_a_plain_split(unit):
    for seed in range(200):
        rng = random.Random(seed)
        lines = rng.choices(["", " ", "a", ' é "b" ', "c" * 30], k=rng.randint(1, 12))
        expected = [line if line.strip() else "" for line in lines]
        if unit == "paragraph":
            expected = re.findall(r".+(?:\n.+)*", "\n".join(expected))
        blocks = in_blocks("".join(line + "\n" for line in lines).encode(), rng)
        options = ReadOptions(text_unit=unit, max_record_size=20)
        found = parsed(b"".join(plain_text.record_lines("a", blocks, None, options)))
        for text, record in zip(expected, found, strict=True):
            if len(text.encode()) > 20:
                assert "read.max_record_size" in record.reason
            else:
                assert record == ({"text": text} if text else None)


def warc(kind, body):
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: http://a.example/\r\nWARC-Date: 2024\r\n"
    return f"{head}WARC-Record-ID: <x>\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body + b"\r\n\r\n"


def test_wet(tmp_path):
    text = "é\r\n\r\nWARC/1.0\r\n"
    parts = [
        warc("warcinfo", b"a: b"),
        *(warc("conversion", b) for b in (b"\xff", b"x" * 5000, text.encode())),
    ]
    path = saved(tmp_path / "a.warc.wet.gz", b"".join(map(gzip.compress, parts)))
    invalid, large, page = records(path, max_record_size=100)
    assert page == {"id": "<x>", "url": "http://a.example/", "date": "2024", "text": text}
    assert "read.encoding" in invalid.reason
    assert "read.max_record_size" in large.reason


def test_wet_cut_short_is_damaged(tmp_path):
    page = warc("conversion", b"some text")
    for cut in range(1, len(page) - 4, 5):
        with pytest.raises(DamagedSource, match="after record 1"):
            staged(saved(tmp_path / "a.wet", page + page[:cut]))
