"""From WARC and HTML files to records."""

import gzip
import json
import lzma
import random
import tracemalloc
import zlib

import pytest
from crawls import crawl, page, response, warc_record

from shardwise.infra import storage
from shardwise.infra.errors import DamagedSource, InputError
from shardwise.infra.formats.detect import NotData, detect
from shardwise.infra.formats.doubts import counts_in
from shardwise.infra.formats.json.line_stream import Stream, StreamReader
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.pages.reader import WarcReader
from shardwise.infra.formats.rejection import from_line
from shardwise.infra.formats.staging import staged_lines
from shardwise.infra.formats.streams import zstd

pytest.importorskip("fastwarc")
brotli = pytest.importorskip("brotli")

PAGES = ("warc", "html")
HTML = page("Grüße aus Köln")
BODY = HTML.encode()
RUSSIAN = "Съешь же ещё этих мягких французских булок, да выпей чаю."


def read(tmp_path, content, name="a.warc", **options):
    """The records or rejections of a file, and what was counted beside them."""
    (path := tmp_path / name).write_bytes(content)
    options, doubts = ReadOptions(**options), {}
    format = detect(storage.info(str(path)), options, (), PAGES)
    lines = b"".join(staged_lines(str(path), format, options, storage.no_progress, doubts)).split(b"\n")
    return [from_line(line) or json.loads(line) for line in lines if line], counts_in(doubts)


def chunked(body):
    pieces = [body[n : n + 50] for n in range(0, len(body), 50)]
    return b"".join(b"%x;a=b\r\n%b\r\n" % (len(piece), piece) for piece in pieces) + b"0\r\n\r\n"


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress, lzma.compress])
def test_a_page_keeps_its_id_url_and_date(tmp_path, compress):
    content = compress(response(HTML, 7, WARC_Target_URI="<https://a.example/é>"))
    fields = {"id": "<urn:7>", "url": "https://a.example/é", "date": "2025-01-01T00:00:00Z", "html": HTML}
    assert read(tmp_path, content) == ([fields], {})


BODIES = {
    "chunked": ("Transfer-Encoding: chunked", chunked(BODY)),
    "gzip": ("Content-Encoding: gzip", gzip.compress(BODY)),
    "x-gzip": ("content-encoding: X-GZIP", gzip.compress(BODY)),
    "br": ("Content-Encoding: br", brotli.compress(BODY)),
    "zstd": ("Content-Encoding: zstd", zstd.compress(BODY)),
    "deflate": ("Content-Encoding: deflate", zlib.compress(BODY)),
    "bare deflate": ("Content-Encoding: deflate", zlib.compress(BODY)[2:-4]),
    "two": ("Content-Encoding: br, gzip", gzip.compress(brotli.compress(BODY))),
    "both": ("Transfer-Encoding: chunked\r\nContent-Encoding: gzip", chunked(gzip.compress(BODY))),
    "stored without chunks": ("Transfer-Encoding: chunked", BODY),
    "stored without gzip": ("Content-Encoding: gzip", BODY),
    "stored without br": ("Content-Encoding: br", BODY),
    "no coding": ("Content-Encoding: UTF-8", BODY),
    "renamed": ("X-Crawler-Content-Encoding: br", BODY),
    "gzip in pieces": ("Content-Encoding: gzip", gzip.compress(BODY[:90]) + gzip.compress(BODY[90:])),
    "zstd in pieces": ("Content-Encoding: zstd", zstd.compress(BODY[:90]) + zstd.compress(BODY[90:])),
    "a comment after gzip": ("Content-Encoding: gzip", gzip.compress(BODY) + b"<!-- cached -->"),
    "gzip twice": ("Content-Encoding: gzip", gzip.compress(gzip.compress(BODY))),
    "two headers": ("Content-Encoding: br\r\nContent-Encoding: gzip", gzip.compress(brotli.compress(BODY))),
    "undeclared gzip": ("Server: x", gzip.compress(BODY)),
    "undeclared chunks": ("Server: x", chunked(BODY)),
    "chunks after an empty line": ("Transfer-Encoding: chunked", b"\r\n" + chunked(BODY)),
}


@pytest.mark.parametrize(("header", "body"), BODIES.values(), ids=BODIES)
def test_bodies_are_decoded(tmp_path, header, body):
    (record,), _ = read(tmp_path, response(body, http=f"Content-Type: text/html\r\n{header}\r\n"))
    assert record["html"] == HTML


@pytest.mark.parametrize("case", ["chunked", "gzip", "br", "zstd", "deflate", "both"])
def test_a_body_that_is_cut_short_is_rejected_alone(tmp_path, case):
    header, body = BODIES[case]
    (first, second), _ = read(tmp_path, response(body[:-20], 1, f"{header}\r\n") + response(HTML))
    assert "cut short" in first.reason
    assert first.excerpt == "https://site1.example/"
    assert second["html"] == HTML


@pytest.mark.parametrize(
    ("text", "encoding", "charset", "tag"),
    [
        (RUSSIAN, "koi8-r", '; charset="KOI8-R"', ""),
        (RUSSIAN, "cp1251", "", '<meta http-equiv="Content-Type" content="text/html; charset=windows-1251">'),
        (RUSSIAN, "cp1251", "; charset=cp1251", '<meta charset="utf-8">'),
        (RUSSIAN, "cp1251", "", ""),
        (RUSSIAN, "utf-16", "; charset=utf-8", ""),
        ("café", "utf-8", "; charset=none", ""),
        ("café", "utf-8", "", '<meta charset="utf-16">'),
        ("café", "utf-8-sig", "; charset=iso-8859-1", ""),
        ("“5 €”", "cp1252", "; charset=iso-8859-1", ""),
        ("①日本語", "cp932", "", '<meta charset="Shift_JIS">'),
        ("朱镕基", "gbk", "; charset=gb2312", ""),
        ("It\u2019s a café", "utf-8", "; charset=iso-8859-1", '<meta charset="utf-8">'),
        (RUSSIAN, "utf-8", "", '<meta charset="windows-1251">'),
        ("café\n", "cp1252", "; charset=utf-16", '<meta charset="latin1">'),
        ("The name is 山.", "gbk", "; charset=gbk", ""),  # These two bytes are valid UTF-8 too.
        ("5 €", "iso8859-15", ";\r\n charset=iso-8859-15", ""),
    ],
)
def test_charsets(tmp_path, text, encoding, charset, tag):
    html = page(text, tag)
    (record,), _ = read(
        tmp_path, response(html.encode(encoding), http=f"Content-Type: text/html{charset}\r\n")
    )
    assert record["html"] == html


def test_one_bad_byte_costs_one_character(tmp_path):
    (record,), _ = read(tmp_path, response(BODY + b"\xc3", http="Content-Type: text/html; charset=utf-8\r\n"))
    assert record["html"] == HTML + "\ufffd"


def test_one_bad_byte_does_not_turn_undeclared_utf8_into_a_code_page(tmp_path):
    (record,), _ = read(tmp_path, response(page(RUSSIAN).encode().replace(b"Home", b"\xa9")))
    assert record["html"] == page(RUSSIAN).replace("Home", "\ufffd")


@pytest.mark.parametrize("start", ["0\r\n\r\n", "12\r\n", "\0"])
def test_a_page_may_begin_like_chunks_or_with_a_zero_byte(tmp_path, start):
    assert read(tmp_path, response(start + HTML))[0][0]["html"] == start + HTML


def test_a_page_in_utf16_needs_no_content_type(tmp_path):
    assert read(tmp_path, response(HTML.encode("utf-16"), http=""))[0][0]["html"] == HTML


def test_binary_data_never_becomes_a_page(tmp_path):
    bodies = [random.Random(n).randbytes(2000) for n in range(20)]
    assert read(tmp_path, b"".join(map(response, bodies))) == ([], {"not a page: other content types": 20})
    assert read(tmp_path, bodies[0], "a.html")[0][0].reason == "binary data, not HTML"


def test_headers_never_become_text(tmp_path):
    error = warc_record("response", b"HTTP 404 Not Found\r\nContent-Type: text/html\r\n\r\n" + BODY)
    (record,), counts = read(tmp_path, error + response(HTML, http=f"Set-Cookie: {'a' * 70_000}\r\n"))
    assert (record.reason, counts) == ("its HTTP headers do not end", {"not a page: errors": 1})


def test_a_body_that_is_shorter_than_its_server_said_is_counted(tmp_path):
    http = f"Content-Length: {len(BODY)}\r\n"
    records, counts = read(tmp_path, response(BODY, http=http) + response(BODY[:-30], http=http))
    assert (len(records), counts) == (2, {"pages cut short by the crawler": 1})


def test_what_is_not_a_page_is_counted(tmp_path):
    others = [
        warc_record("warcinfo", b"software: x"),
        warc_record("request", b"GET / HTTP/1.1\r\n\r\n"),
        warc_record("revisit", b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n"),
        warc_record("response", b"a.example. 60 IN A 192.0.2.1", Content_Type="text/dns"),
        *(response(HTML, status=status) for status in (301, 404, 503, 206)),
        response(b"\x89PNG" + bytes(200_000), http="Content-Type: image/png\r\n"),
        response(b"%PDF-1.4 <html>"),
        response(b"body { color: red }", http=""),
    ]
    pages = [
        response(HTML, 1, http=""),
        warc_record("response", b"HTTP/1.0 200 OK\nServer: x\n\n" + BODY, 2),
        warc_record("resource", BODY, 3, Content_Type="text/html"),
        response(HTML, 4, "Content-Type: application/xhtml+xml\r\n", WARC_Truncated="length"),
    ]
    records, counts = read(tmp_path, b"".join(others + pages))
    assert [(record["id"], record["html"]) for record in records] == [
        (f"<urn:{n}>", HTML) for n in (1, 2, 3, 4)
    ]
    assert {name.removeprefix("not a page: "): count for name, count in counts.items()} == {
        **dict.fromkeys(["metadata", "requests", "revisits", "redirects", "other statuses", "images"], 1),
        "errors": 2,
        "other content types": 3,
        "pages cut short by the crawler": 1,
    }


def test_a_file_that_is_cut_anywhere_is_damaged_or_has_lost_no_begun_page(tmp_path):
    parts = [response(HTML, 0), warc_record("request", b"GET /"), response(HTML, 1)]
    content, ends = b"".join(parts), [len(b"".join(parts[: n + 1])) for n in range(3)]
    for cut in {*range(1, len(content), 7), *ends, ends[0] - 4, ends[0] - 5, ends[0] + 1}:
        if any(end - 4 <= cut <= end for end in ends):  # Only the empty lines after a record are missing.
            assert len(read(tmp_path, content[:cut])[0]) == 1 + (cut > ends[1])
        else:
            with pytest.raises(DamagedSource):
                read(tmp_path, content[:cut])


def test_random_damage_never_loses_a_record_in_silence(tmp_path):
    rng, content = random.Random(0), crawl(["one", "two", "three"])
    for _ in range(200):
        damaged = bytearray(content)
        at = rng.randrange(len(content))
        damaged[at : at + rng.choice([0, 1, 30])] = rng.randbytes(rng.choice([0, 1, 5]))
        try:
            records, counts = read(tmp_path, damaged)
        except DamagedSource:
            continue
        assert len(records) + sum(counts.values()) == 6


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd", "identity"])
def test_a_huge_page_is_rejected_without_being_held(tmp_path, coding):
    compress = {
        "gzip": gzip.compress,
        "br": lambda data: brotli.compress(data, quality=1),
        "zstd": zstd.compress,
    }
    body = compress.get(coding, bytes)(b"<p>" + b"a" * 20_000_000)
    content = zstd.compress(response(body, http=f"Content-Encoding: {coding}\r\n") + response(HTML))
    tracemalloc.start()
    try:
        (first, second), _ = read(tmp_path, content, max_record_size="1MB")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert "read.max_record_size" in first.reason
    assert second["html"] == HTML


@pytest.mark.parametrize("pages", [0, 30])
@pytest.mark.parametrize(("start", "stop"), [(0, 10**9), (0, 2000), (0, 0), (2000, 10**9)])
@pytest.mark.parametrize("batch_bytes", [1, 1000, 10**6])
def test_the_quick_reader_finds_what_parsing_the_lines_finds(tmp_path, pages, start, stop, batch_bytes):
    kinds = [
        response(HTML),
        response('<p a="\r\n\u2028\\">'),
        response('"' * 900),  # Only its JSON is too large.
        response("a" * 2000),
        response(gzip.compress(BODY)[:-9]),
    ]
    content = response(HTML, status=404) + b"".join(random.Random(0).choices(kinds, k=pages))
    (path := tmp_path / "a.warc").write_bytes(content)
    uri, options, doubts, quick_doubts = str(path), ReadOptions(max_record_size=1500), {}, {}
    format = detect(storage.info(uri), options, (), PAGES)

    def found(kind, doubts, /, **more):
        stream = Stream(lambda: staged_lines(uri, format, options, storage.no_progress, doubts))
        batches = list(kind(uri, options, stream=stream, **more).read(start, stop, batch_bytes))
        rows = [row for b in batches for row in zip(b.records, b.starts, b.stops, b.numbers, strict=True)]
        return rows, batches[-1].seen, sum(batch.size for batch in batches), doubts if stop == 10**9 else None

    quick = found(WarcReader, quick_doubts, blocks=lambda: iter([content]), doubts=quick_doubts)
    assert quick == found(StreamReader, doubts)


@pytest.mark.parametrize("name", ["a.html", "A.HTM", "a.html.gz", "about", "index.php", "a.txt"])
def test_an_html_file_is_one_record(tmp_path, name):
    html = "<!-- saved from a.example -->\r\n" + page(RUSSIAN, '<meta charset="windows-1251">')
    content = html.encode("cp1251")
    assert read(tmp_path, gzip.compress(content) if ".gz" in name else content, name)[0] == [{"html": html}]


def test_the_named_encoding_overrides_an_html_files_own(tmp_path):
    html = page(RUSSIAN, '<meta charset="utf-8">')
    assert read(tmp_path, html.encode("cp866"), "a.html", encoding="cp866")[0] == [{"html": html}]


def test_what_only_looks_like_pages(tmp_path):
    for name in "a.warc", "a.jsonl":
        with pytest.raises(DamagedSource):
            read(tmp_path, BODY, name)
    with pytest.raises(NotData, match="index"):
        read(tmp_path, b" CDX N b a m s k r M S V g\n", "a.cdx")
    assert read(tmp_path, warc_record("conversion", b"Hello"))[0][0]["text"] == "Hello"


@pytest.mark.parametrize(("name", "content"), [("a.warc", crawl(["a"])), ("a.html", BODY)], ids=PAGES)
def test_pages_are_refused_unless_a_step_asks_for_them(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(NotData, match="the step `extract`"):
        detect(storage.info(str(path)), ReadOptions())
    with pytest.raises(InputError, match="the step `extract`"):
        detect(storage.info(str(path)), ReadOptions(format=path.suffix[1:]))
