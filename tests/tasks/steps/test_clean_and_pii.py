import json
import random
import re
from collections import Counter

import pytest

from shardwise.tasks.steps import Clean, Pii
from shardwise.tasks.steps import clean as cleaning
from shardwise.tasks.steps.pii import patterns, suspects


def clean(text):
    return Clean().edit(text, Counter())


def mask(text):
    return Pii().edit(text, Counter())


SOUND = (
    "こんにちは、世界！（ＡＢＣ）ｶﾞ „Gruß“ – ﬁn &amp; <b>"
    "\r\n    if x:\n\t\treturn ‘é’ e\u0301 👩‍👩‍👧 می‌خواهم «Всё…» NÃO"
)


def test_only_the_mojibake_changes():
    assert clean(SOUND) == SOUND
    assert clean(f"{SOUND} cafÃ© {SOUND}") == f"{SOUND} café {SOUND}"


@pytest.mark.parametrize("page", ["latin-1", "cp1252", "cp1251", "mac_roman", "cp437"])
def test_mojibake_of_each_code_page_is_repaired(page):
    text = "It’s a café — naïve"
    assert clean(f"one\n{text.encode().decode(page)}\ntwo") == f"one\n{text}\ntwo"


def test_a_long_line_is_repaired_throughout():
    assert clean("Привет café, ".encode().decode("latin-1") * 500) == "Привет café, " * 500


def test_a_huge_text_is_cleaned_in_parts_and_counted_once():
    filler, tally = "sound text\n" * 120_000, Counter()
    assert Clean().edit(f"{filler}cafÃ©\x00{filler}cafÃ©", tally) == f"{filler}café{filler}café"
    assert tally == {"texts with mojibake": 1, "texts with control characters": 1}


def test_control_characters_go():
    assert clean("\ufeffa\x00b\x07 \x1b[31mred\x1b[0m\x7f\vc\td\f") == "ab red\nc\td\f"
    assert clean("it\x92s \ud800") == "it’s \ud800"


# Joined here, so that secret scanners do not take this file for a leak.
KEYS = [
    "AKIA" + "IOSFODNN7EXAMPLE",
    "ghp_" + "a1B2" * 9,
    "github_pat_" + "a1B2_" * 9,
    "sk-" + "proj-" + "a1B2" * 12,
    "sk_live_" + "a1B2" * 6,
    "hf_" + "abCD" * 9,
    "AIza" + "a1B2-" * 7,
    "xoxb-" + "1234-5678-a1B2c3",
    "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.a1B2_c3",
    "-----BEGIN RSA " + "PRIVATE KEY-----\n" + "MIIEow+/" * 8 + "\nAbc=\n-----END RSA PRIVATE KEY-----",
]
PERSONAL = {
    **dict.fromkeys(KEYS, "<SECRET_KEY>"),
    **dict.fromkeys(
        ["jane.doe+x@mail.example.co.uk", "o'brien@web.ie", "josé@correo.es", "_a@163.com"], "<EMAIL>"
    ),
    **dict.fromkeys(["93.184.216.34", "8.8.8.8", "2606:4700:4700::1111"], "<IP_ADDRESS>"),
}


@pytest.mark.parametrize("found", PERSONAL)
@pytest.mark.parametrize(
    "around", ["%s", "See %s.", "('%s'),", "请联系%s谢谢", "a\n%s\n" + "b " * 200, "é\t%s"]
)
def test_it_is_masked_in_text_and_in_json_which_stays_json(found, around):
    assert mask(around % found) == around % PERSONAL[found]
    assert json.loads(mask(json.dumps({"to": around % found}))) == {"to": around % PERSONAL[found]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ping 1.1.1.1", "ping <IP_ADDRESS>"),
        ("http://12.3.4.5:8080/a", "http://<IP_ADDRESS>:8080/a"),
        ("postgres://app:hunter2@db.mail.org/x", "postgres://app:<SECRET_KEY>@db.mail.org/x"),
        ("AWS_SECRET_ACCESS_KEY=" + "wJalr/K7" * 5, "AWS_SECRET_ACCESS_KEY=<SECRET_KEY>"),
        ('{"apiKey": "%s"}' % ("a1" * 16), '{"apiKey": "<SECRET_KEY>"}'),
        ("Authorization: Bearer " + "a1" * 16, "Authorization: Bearer <SECRET_KEY>"),
        ("a@mail.org,b@mail.org", "<EMAIL>,<EMAIL>"),
    ],
)
def test_what_the_surroundings_give_away(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "127.0.0.1 10.0.0.1 192.168.1.20 255.255.255.0 224.0.0.251 999.1.1.1",
        "::1 fe80::1 fd00:2345:1::abcd 2001:db8::1",
        'version 93.184.216.34, v1.2.3.4, "version": "41.2.3.4", pkg==23.1.0.2, Chrome/120.0.0.0',
        "Python 3.11.7.1 and 1.2.3.4; 1.3.6.1.4.1.311; 44.1.2.3-beta",
        "4.2.1.3 Scope",
        "On the server.\n43.6.4.2. Loops",
        "Upgrade the server to 2.4.1.3",
        "icon@2x.png react@18.2.0-rc.one git@github.com:a/b @app.route a @ b.T",
        "task-management-and-scheduling-tools sk-learn-is-a-library-of-models 2019:12:30 x[2000::2]",
        "token = tokenizer.convert_ids_to_tokens(ids); api_key = YOUR_API_KEY_GOES_RIGHT_HERE",
    ],
)
def test_look_alikes_stay(text):
    assert mask(text) == text


def test_masking_never_breaks_json():
    rng = random.Random(0)
    parts = [*PERSONAL, *'\\"\n\té@.: ', "n", "u00e9", "://", "token=", "x" * 20]
    for _ in range(2000):
        text = json.dumps(["".join(rng.choices(parts, k=6)) for _ in range(2)])
        assert len(json.loads(mask(text))) == 2, text


@pytest.mark.parametrize("found", PERSONAL)
def test_an_excerpt_cut_anywhere_shows_no_part(found):
    for end in range(1, len(found) + 1):
        shown = Pii().redact(f"to {found[:end]}", cut=True)
        assert shown.removesuffix("…").removesuffix("<SECRET_KEY>").strip() in (
            "to",
            "to o'",
            *(f"to {KEYS[-1][:n]}".strip() for n in range(32)),
        ) or shown.startswith("to <SECRET_KEY>"), shown


RUNS = [
    "a",
    "1",
    " ",
    ".",
    "@",
    "a@",
    "a.",
    "@a.",
    "1.",
    "2a0f:",
    "-",
    "\\",
    "sk-",
    "eyJ",
    "-eyJ",
    "://",
    "token=",
]
RUNS += ["token" + " " * 9, KEYS[-1][:32], KEYS[-1][:32] + "\n" * 5000, "\x1b[", "\x1b[1;", "ééé ", "Ã"]


@pytest.mark.parametrize("unit", RUNS, ids=lambda unit: repr(unit[:40]))
def test_long_runs_finish(unit):
    """At this length, quadratic time would be minutes for each."""
    text = unit * (200_000 // len(unit))
    assert "<EMAIL>" not in mask(text)
    assert len(clean(text)) <= len(text)


def test_the_prefilter_skips_nothing_that_clean_would_change():
    rng, suspect = random.Random(0), cleaning._suspect()
    characters = [
        *re.sub(r"[ -~]", "", suspect.pattern),
        *" a\n\t" * 60,
        *map(chr, range(0x100)),
        "\ufeff",
        "\ud800",
    ]
    texts = ["".join(rng.choices(characters, k=rng.randrange(5))) for _ in range(20_000)]
    texts += [" " * rng.randrange(200) + text + " " * rng.randrange(200) for text in texts[:5000]]
    found = list(map(cleaning._prefilter(), texts))
    assert found.count((False, False)) > 5000
    for text, (may_have_mojibake, may_have_controls) in zip(texts, found, strict=True):
        assert may_have_mojibake or not suspect.search(text)
        assert may_have_controls == bool(cleaning._CONTROL.search(text))


def test_the_prefilter_skips_nothing_that_pii_would_mask():
    rng, step = random.Random(0), Pii()
    shortest = ["xox" + "b-abcdefghij", "eyJ" + "abcdefgh.abcdefgh.", "a://b:c@", "2a01::abcd:1", "\\u0040"]
    parts = [*PERSONAL, *shortest, "token=", "1.", "22.", "193.", "é", *" .:@/-"]
    for _ in range(5000):
        text = "".join(rng.choices(parts, k=rng.randrange(1, 4)))
        text = (
            "so " * rng.choice([0, 7, 90]) + text[rng.choice([0, 0, 1]) : len(text) - rng.choice([0, 0, 3])]
        )
        assert step.edit(text, Counter()) == step.redact(text, cut=False)


@pytest.mark.parametrize("name", ["API key", "secret", "Token", "PASSWORD", "private_key"])
def test_an_assigned_secret_is_masked_at_any_place_and_however_far_from_its_name(name):
    quotes = '"' * 8
    for indent in range(300, 430):
        text = f"{' ' * indent}{name}{quotes} = {quotes}"
        assert Pii().edit(text + "a1" * 10, Counter()) == text + "<SECRET_KEY>"


def test_a_long_run_far_from_any_name_is_no_suspect():
    text = "The key to it all" + " is so" * 30 + " in docs/of/the-first/release/2"
    assert suspects.possible_kinds(text) == []


@pytest.mark.parametrize(("prefix", "pattern"), patterns._KEYS)
def test_the_shortest_key_of_each_kind_gets_past_the_prefilter(prefix, pattern):
    starts = ["", "p_", "b-", "live_", "A" * 8 + "." + "A" * 8 + ".", "A" * 22 + "."]
    keys = [f"{prefix}{start}{'A' * size}" for size in range(50) for start in starts]
    keys += ["://a:b@", f"-----BEGIN {prefix}-----"]
    assert "secret" in suspects.possible_kinds(min(filter(pattern.search, keys), key=len))
