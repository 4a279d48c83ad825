"""Which pages the lines of a block list cover. test_urls.py has whole runs."""

import random

import pytest

from shardwise.tasks.steps.urls.addresses import parse_url
from shardwise.tasks.steps.urls.entries import parse_line, rule_of


@pytest.mark.parametrize(
    ("url", "host", "path"),
    [
        ("https://Example.COM", "example.com", "/"),
        (" <http://example.com/a> ", "example.com", "/a"),
        ("example.com:8080?q=1#top", "example.com", "/?q=1"),
        ("//example.com./a", "example.com", "/a"),
        ("ftp://ann:p@ss@example.com:21/a@b.org", "example.com", "/a@b.org"),
        ("http://good.org@example.com/", "example.com", "/"),
        ("http://good.org\\@example.com/", "good.org", "/@example.com/"),
        ("good.org/?to=http://example.com/", "good.org", "/?to=http://example.com/"),
        ("http://BÜCHER。example/Caf%C3%A9", "xn--bcher-kva.example", "/café"),
        ("http://b%C3%BCcher.example/", "xn--bcher-kva.example", "/"),
        ("http://faß.example/%D6%D0", "xn--fa-hia.example", "/\\xd6\\xd0"),
        ("http://my_blog.example.com", "my_blog.example.com", "/"),
        ("http://192.0.2.1:80/", "192.0.2.1", "/"),
        ("http://[2001:DB8:0::1]:80/", "[2001:db8::1]", "/"),
        ("http://intranet/", "intranet", "/"),
    ],
)
def test_a_url_has_one_spelling(url, host, path):
    assert parse_url(url) == (host, path)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "n/a",
        "/a/b.html",
        "mailto:ann@example.com",
        "ann@example.com",
        "dns:example.com",
        "file:///a.html",
        "http://",
        "http://a b.com/",
        "http://a..com/",
        "http://1.2.3/",
        "http://[::x]/",
        "3.14",
        "http://\ud800.com",
    ],
    ids=ascii,
)
def test_what_names_no_host_is_no_url(url):
    assert parse_url(url) is None


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        *((line, []) for line in ["", " \t", "# a.com", "! Title", '"# a, b"', ",,"]),
        ("::1 localhost ip6-loopback", []),
        ("a.com/?id=1*2", ["a.com/?id=1*2"]),
        *(
            (line, ["a.com"])
            for line in [
                "a.com", "A.COM.", " a.com\xa0", "\ufeffa.com", "*.a.com", ".a.com", "a.com:8080", '"a.com",',
                "a.com # why", "a.com#why", "0.0.0.0 a.com", "127.0.0.1\ta.com#why", "||a.com^", "*://*.a.com/*",
            ]
        ),
        ("0.0.0.0 a.com b.com", ["a.com", "b.com"]),
        ("www.a.com", ["www.a.com"]),
        (".xxx", ["xxx"]),
        ("2001:db8::1", ["[2001:db8::1]"]),
        ("a.com/", ["a.com/"]),
        ("https://www.a.com", ["a.com/"]),
        ("www.com/a", ["www.com/a"]),
        ("www2.a.com/B%20c/*", ["a.com/b c/"]),
        ("http://a.com/page?id=1#top", ["a.com/page?id=1"]),
        ("192.0.2.1/~ann", ["192.0.2.1/~ann"]),
    ],
    ids=ascii,
)  # fmt: skip
def test_lines_as_people_write_them(line, rules):
    assert list(parse_line(line)) == rules


@pytest.mark.parametrize(
    "line",
    [
        "domain",
        "*",
        ".",
        "a.com b.com",
        "a.com,adult",
        "ad*.a.com",
        "a.com/*/b",
        "*.a.com/b",
        "ann@a.com",
        "a.com##.ad",
        "a.com/#/ann",
        "@@||a.com^",
        "||a.com^$third-party",
        "192.0.2.0/24",
        "192.0.2.1 192.0.2.9",
        "0.0.0.0 com",
        "a.com/caf\ufffd",
        "https://",
        "(^|[-.])word",
    ],
    ids=ascii,
)
def test_a_line_that_could_mean_something_else_is_not_guessed_at(line):
    assert parse_line(line) is None


def test_any_line_gives_entries_that_can_be_stored_and_read_back():
    rng, understood = random.Random(0), 0
    parts = ["a.com", "b", "0.0.0.0 ", "http://", "www.", "é", "%C3", "\x85", "\0", *'./:@#*[]|^ \t,"?<>\\1']
    for _ in range(20_000):
        line = "".join(rng.choices(parts, [12] + [1] * (len(parts) - 1), k=rng.randrange(6)))
        parse_url(line)
        for rule, entry in (parse_line(line) or {}).items():
            understood += 1
            assert entry in line
            assert entry.split() == [entry]
            assert rule_of(entry) == rule
    assert understood > 2000
