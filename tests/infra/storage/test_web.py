"""Inputs on a web server."""

import functools
import gzip
import itertools
import random
import traceback
import zlib
from email.utils import formatdate

import inline
import pytest
from buckets import placeless
from corpora import kept
from web_servers import DATE, Web, stay_on_loopback

from shardwise.flows import InputError, Recipe, ShardwiseError
from shardwise.flows.observer import Observer
from shardwise.flows.serving.parameters import with_parameters
from shardwise.infra import storage
from shardwise.infra.storage import file_info, files, web, web_requests
from shardwise.infra.storage.listing import list_inputs

VERSIONS = {
    "etag": None,
    "date": lambda content: {"Last-Modified": formatdate(1_700_000_000 + sum(content), usegmt=True)},
    "nothing": lambda content: {},
}


@pytest.fixture
def server(monkeypatch):
    stay_on_loopback(monkeypatch)
    monkeypatch.setattr(web, "_without_ranges", set())
    with Web() as server:
        yield server


def watching(warnings):
    observer = Observer()
    observer.warn = warnings.append
    return observer


def listed(*inputs):
    return [file.info.uri for file in list_inputs(inputs, []).files]


@pytest.mark.parametrize(
    ("ranges", "lengths", "version"), [(True, True, "etag"), (False, True, "date"), (False, False, "nothing")]
)
def test_a_folder_gives_what_it_gives_locally(server, sample, tmp_path, ranges, lengths, version):
    server.files, expected = sample
    server.ranges, server.lengths, server.version = ranges, lengths, VERSIONS[version] or server.version
    inline.curate(
        [f"{server.url}/in/"], tmp_path / "out", observer=watching(warnings := []), shard_size="25KB"
    )
    assert placeless(tmp_path / "out", f"{server.url}/in") == expected
    assert not [text for text in warnings if "server" in text]
    assert inline.curate([f"{server.url}/in"], tmp_path / "out").run.bytes_scanned == 0


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("lengths", [True, False])
def test_a_change_that_keeps_the_size_is_noticed(server, tmp_path, version, lengths):
    server.ranges, server.lengths, server.version = False, lengths, VERSIONS[version] or server.version
    for text in ("old", "new"):
        server.files["a.jsonl"] = b'{"text": "%b"}\n' % text.encode()
        inline.curate([f"{server.url}/a.jsonl"], tmp_path / "out", steps={})
        assert kept(tmp_path / "out") == [{"text": text}]


def test_a_date_that_follows_the_clock_is_no_version(server, monkeypatch):
    monkeypatch.setattr(web, "DATE_SECONDS", 0)
    dates = (formatdate(1_700_000_000 + n, usegmt=True) for n in itertools.count())
    server.version = lambda content: {"Last-Modified": next(dates)}
    monkeypatch.setattr("http.server.BaseHTTPRequestHandler.date_time_string", lambda self: next(dates))
    server.files["a"] = b"old"
    first = storage.info(uri := f"{server.url}/a")
    assert storage.info(uri) == first
    server.files["a"] = b"new"
    assert storage.info(uri) != first


def test_every_run_says_when_it_cannot_tell_or_cannot_seek(server, tmp_path, monkeypatch):
    monkeypatch.setattr(file_info, "LARGEST_HASHED", 10)
    monkeypatch.setattr(files, "_SLOW_WITHOUT_RANGES", 10)
    server.files = {f"in/{name}.jsonl": b'{"text": "%b"}\n' % name.encode() for name in "ab"}
    server.ranges, server.version = False, VERSIONS["nothing"]
    for _ in range(2):
        inline.curate([f"{server.url}/in"], tmp_path / "out", observer=watching(warnings := []), steps={})
        changes, ranges = warnings
        assert f"cannot tell whether the content of {server.url}/in/a.jsonl and 1 more changes" in changes
        assert "ignores requests for ranges" in ranges


def test_a_file_that_changes_during_the_run_stops_it(server, tmp_path):
    def change(attempt):
        if attempt.name.startswith("scan"):
            server.files["a.jsonl"] = b'{"text": "new"}\n'

    server.files["a.jsonl"] = b'{"text": "old"}\n'
    with pytest.raises(ShardwiseError, match="changed during the run"):
        inline.curate([f"{server.url}/a.jsonl"], tmp_path / "out", inline.InlinePool(change))


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (True, False), (False, True), (False, False)])
def test_any_reads_give_the_right_bytes_though_requests_fail(server, ranges, lengths):
    rng = random.Random(0)
    server.files["a"] = content = rng.randbytes(700_000)
    server.ranges, server.lengths = ranges, lengths
    with storage.open_read(f"{server.url}/a") as file:
        server.faults = ["cut", None, 503, None, "drop", None, 429]
        for _ in range(30):
            start, size = rng.randrange(len(content) + 10), rng.choice([0, 1, 5000, 200_000])
            file.seek(start)
            assert file.read(size) == content[start : start + size]
    assert not server.faults
    assert storage.read_ranges(f"{server.url}/a", [9, 2], [12, 2]) == [content[9:12], b""]


def test_reads_are_ranged_and_a_server_without_ranges_is_read_in_one_pass(server):
    server.files["a"] = content = random.Random(0).randbytes(3_000_000)
    assert storage.read_ranges(f"{server.url}/a", [2_000_000], [2_000_100]) == [content[2_000_000:][:100]]
    assert server.bytes_sent < 100_000
    server.ranges, server.requests = False, []
    assert b"".join(storage.read_blocks(f"{server.url}/a", size=50_000)) == content
    assert len(server.requests) == 2


def test_a_content_encoding_is_taken_for_the_files_own_compression(server, tmp_path):
    server.files["a.jsonl"] = gzip.compress(b'{"text": "a"}\n')
    server.version = lambda content: {"Content-Encoding": "gzip", "Last-Modified": DATE}
    inline.curate([f"{server.url}/a.jsonl"], tmp_path / "out", steps={})
    assert kept(tmp_path / "out") == [{"text": "a"}]


def test_globs_match_names_however_they_are_escaped(server):
    server.files = dict.fromkeys(["in/lang=de/é 1.jsonl", "in/lang=en/b.jsonl", "in/lang=en/c.txt"], b"{}")
    german, english = f"{server.url}/in/lang=de/%C3%A9%201.jsonl", f"{server.url}/in/lang=en/b.jsonl"
    assert (
        listed(f"{server.url}/in/lang=*/*.jsonl") == listed(f"{server.url}/**/*.jsonl") == [german, english]
    )
    assert listed(f"{server.url}/in/*/é *") == listed(f"{german}?download=true") == [german]
    with pytest.raises(InputError, match="does not exist"):
        listed(f"{server.url}/in/absent.jsonl")


def test_globs_go_by_the_names_and_not_by_their_escapes(server):
    names = ["2024.jsonl", "a b.jsonl", "a+b.jsonl", "é.jsonl"]
    server.files = {f"in/{name}": b"{}" for name in [*names, "~$open.jsonl"]}
    for glob, expected in {"*": names, "*20*": names[:1], "a+b*": names[2:3], "[éC].*": names[3:]}.items():
        assert sorted(map(storage.name_of, listed(f"{server.url}/in/{glob}"))) == expected


@pytest.mark.parametrize("quirk", ["refuses ranges", "refuses them silently", "sends ranges as 200"])
def test_odd_answers_to_a_range_lose_no_record(server, tmp_path, quirk):
    def answer(name, query, request):
        status, headers, body = Web.answer(server, name, query, request)
        if status != 206:
            return status, headers, body
        return {
            "refuses ranges": (416, {"Content-Range": f"bytes */{len(server.files[name])}"}, b""),
            "refuses them silently": (416, {}, b""),
            "sends ranges as 200": (200, headers, body),
        }[quirk]

    server.files, server.answer = {"in/a.txt": b"one\ntwo\n", "in/empty.txt": b""}, answer
    inline.curate([f"{server.url}/in"], tmp_path / "out", steps={})
    assert kept(tmp_path / "out") == [{"text": "one"}, {"text": "two"}]


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "download"])
def test_a_sign_in_page_is_not_published_as_text(server, tmp_path, name):
    server.version = lambda content: {"Content-Type": "text/html"}
    server.files[name] = b"<!DOCTYPE html>\n<p>Please sign in.</p>\n"
    with pytest.raises(ShardwiseError, match="sent a web page"):
        inline.curate([f"{server.url}/{name}"], tmp_path / "out", steps={})
    server.files["b.txt"] = b"<b>A text</b> that the server calls HTML\n"
    assert inline.curate([f"{server.url}/b.txt"], tmp_path / "other", steps={}).counts.kept == 1


def test_an_encoding_that_cannot_be_read_is_not_taken_for_damage(server, tmp_path):
    server.files["a.jsonl"] = zlib.compress(b'{"text": "a"}\n')
    server.version = lambda content: {"Content-Encoding": "deflate", "Last-Modified": DATE}
    with pytest.raises(ShardwiseError, match="compresses it with deflate"):
        inline.curate([f"{server.url}/a.jsonl"], tmp_path / "out", read={"skip_damaged": True})


@pytest.mark.parametrize("link", ["?page=2", "/in/?sort=name&offset=100", '/more" rel="next'])
def test_an_index_of_several_pages_is_refused(server, link):
    server.files, server.more_links = {"in/a.jsonl": b"{}"}, ["?page=1", "?offset=0&sort=size"]
    assert listed(f"{server.url}/in") == [f"{server.url}/in/a.jsonl"]
    server.more_links = [link]
    with pytest.raises(InputError, match="several pages"):
        listed(f"{server.url}/in")
    assert listed(f"{server.url}/in/a.jsonl")


@pytest.mark.parametrize("given", ["in", "in/**/*.jsonl"])
def test_a_folder_that_hides_its_files_is_listed_as_skipped(server, given):
    server.files = {"in/a.jsonl": b"{}", "in/sub/b.jsonl": b"{}"}
    welcome = 200, {"Content-Type": "text/html"}, b"<p>Welcome</p>"
    server.answer = lambda name, *rest: welcome if name == "in/sub/" else Web.answer(server, name, *rest)
    assert [item.uri for item in list_inputs([f"{server.url}/{given}"], []).skipped] == [
        f"{server.url}/in/sub"
    ]


def test_a_faulty_netrc_is_named_and_not_quoted(server, tmp_path, monkeypatch):
    (netrc := tmp_path / "netrc").write_text("machine 127.0.0.1 login ann password my hunter2")
    monkeypatch.setenv("NETRC", str(netrc))
    monkeypatch.setattr(web_requests, "_client", web_requests._client.__wrapped__)
    with pytest.raises(InputError, match="netrc cannot be understood") as raised:
        listed(f"{server.url}/a.jsonl")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(("status", "message"), [(500, "answered 500"), (403, "answered 403.*netrc")])
def test_a_failing_server_is_not_taken_for_a_missing_file(server, monkeypatch, status, message):
    monkeypatch.setattr(web_requests, "RETRY_SECONDS", 0)
    monkeypatch.setattr(web_requests, "FIRST_RETRY_SECONDS", 0)
    server.files, server.faults = {"a.jsonl": b"{}"}, [status]
    with pytest.raises(InputError, match=f"Cannot read {server.url}/a.jsonl.*{message}"):
        listed(f"{server.url}/a.jsonl")


def test_a_page_that_links_to_a_missing_file_is_an_error(server):
    server.files, server.more_links = {"in/a.jsonl": b"{}"}, ["gone.jsonl"]
    with pytest.raises(InputError, match=r"gone\.jsonl.*links to it"):
        listed(f"{server.url}/in")


def test_a_server_with_a_page_for_every_address_is_not_followed_for_ever(server):
    server.files, server.redirects = {"in/a.jsonl": b"{}"}, dict.fromkeys(["gone", "gone/"], "/")
    with pytest.raises(InputError, match="does not exist"):
        listed(f"{server.url}/gone")
    server.answer = lambda *request: (200, {"Content-Type": "text/html"}, b'<a href="more/">x</a>')
    with pytest.raises(InputError, match="without end"):
        listed(f"{server.url}/in")


def test_a_password_in_netrc_and_a_signed_redirect_leave_no_trace(server, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    (netrc := tmp_path / "netrc").write_text("machine 127.0.0.1 login ann password hunter2")
    monkeypatch.setenv("NETRC", str(netrc))
    monkeypatch.setattr(web_requests, "_client", functools.cache(web_requests._client.__wrapped__))
    server.files, server.login = {"blob": b'{"text": "a"}\n{"text": "a"}\n'}, b"ann:hunter2"
    server.redirects["a.jsonl"] = "/blob?signature=hunter2"
    assert inline.curate([f"{server.url}/a.jsonl"], tmp_path / "out", steps="exact").counts.kept == 1
    assert "hunter2" not in caplog.text
    assert not [
        file for file in (tmp_path / "out").rglob("*.*") if file.is_file() and b"hunter2" in file.read_bytes()
    ]


@pytest.fixture
def served(server, tmp_path):
    server.files = dict.fromkeys(["open/a.jsonl", "open-not/b.jsonl", "private/c.jsonl"], b'{"text": "a"}')
    return Recipe(inputs=tmp_path / "in", output=tmp_path / "out", allow={"inputs": f"{server.url}/open/"})


@pytest.mark.parametrize(
    "given",
    [
        *("{url}/open-not/b.jsonl", "{url}/private/c.jsonl", "{url}/*/c.jsonl", "{url}/open*", "{url}"),
        *("{url}/open/../private", "{url}/open/%2e%2E/private", "{url}/open/%252e%252e/private"),
        *("{url}/open/..%2fprivate", "{url}/open/..\\private", "{url}/open/..;/private", "{url}/open/.\t./x"),
        *("{url}/open/a.jsonl?then=../private", "{url}/open#/../private", "{url}0/open", "{url}.test/open"),
        *("{url}@127.0.0.1/open", "simplecache::{url}/open/a.jsonl", "zip://a.jsonl::{url}/open/a.zip"),
        *("{url}/open/a.jsonl::file://{here}", "file://{here}", "local://{here}", "file://file://{here}"),
        *("FILE://{here}", "dir://{here}", "file://{url}/private", "data://,x", "memory://open"),
    ],
)
def test_a_caller_cannot_leave_the_allowed_folder(server, served, tmp_path, given):
    (here := tmp_path / "private.jsonl").write_text('{"text": "a"}')
    with pytest.raises(InputError, match=r"not allowed|not supported|stored in the output|no valid host"):
        with_parameters(served, {"inputs": [given.format(url=server.url, here=here)]})
    assert not server.requests


def test_links_and_redirects_do_not_lead_a_caller_out(server, served):
    with Web() as other:
        other.files = server.files
        server.more_links = [
            *("../private/c.jsonl", "/private/", "%2e%2e/private/", "..%2fprivate%2fc.jsonl", "/open-not/"),
            *(f"{other.url}/open/b.jsonl", f"{other.url[5:]}/open/", "file:///in.jsonl", "http://[", "#top"),
        ]
        for given in (f"{server.url}/open", f"{server.url}/open/*.jsonl"):
            assert listed(*with_parameters(served, {"inputs": [given]}).inputs) == [
                f"{server.url}/open/a.jsonl"
            ]
        for target in ("/private/c.jsonl", f"{other.url}/open/a.jsonl?token=hunter2"):
            server.redirects["open/a.jsonl"] = target
            for given in (f"{server.url}/open", f"{server.url}/open/a.jsonl"):
                with pytest.raises(InputError, match="not allowed: it redirects") as raised:
                    with_parameters(served, {"inputs": [given]})
                assert "hunter2" not in str(raised.value)
        assert not other.requests
    assert all(path.startswith("/open") and "private" not in path for path in server.requests)
