import json
import random
from collections import Counter

import corpora
import pytest
from inline import curate

from shardwise.flows import InputError
from shardwise.flows.recipe.loading import build_recipe
from shardwise.tasks.steps import Pii


def mask(text, keep_domains=("Example.ORG", "münchen.de")):
    return Pii(keep_domains=keep_domains).edit(text, Counter())


@pytest.mark.parametrize(
    "address", ["Ann@example.org", "a.b@EXAMPLE.Org", "a@x.y.example.org", "a@MÜNCHEN.de"]
)
@pytest.mark.parametrize(
    "around", ["%s", "See %s.", "See %s. Bye", "<%s>,", "请联系%s谢谢", "_%s_", "%s...", "%s\nb"]
)
def test_an_address_at_a_listed_domain_stays(address, around):
    assert mask(around % address) == around % address
    assert mask(around % address, ()) != around % address


@pytest.mark.parametrize(
    "address",
    [
        "ann@notexample.org",
        "ann@not-example.org",
        "ann@example.org.evil.com",
        "ann@example.org-evil.com",
        "ann@example.organic",
        "ann@example.org2",
        "ann@example.org.中国",
        "ann@example.com",
        "ann@a.b.c.d.e.f.g.example.org.evil.com",
        "ann.example.org@evil.com",
        "ann@ex\N{CYRILLIC SMALL LETTER A}mple.org",
    ],
)
def test_a_look_alike_is_masked(address):
    assert mask(f"to {address}").startswith("to <EMAIL>")


def test_a_kept_address_shields_nothing_beside_it():
    assert mask("a@example.org,b@mail.org 93.184.216.34") == "a@example.org,<EMAIL> <IP_ADDRESS>"
    assert "evil" not in mask("a@example.org@evil.com")
    assert mask("ftp://a:hunter2@example.org") == "ftp://a:<SECRET_KEY>@example.org"
    assert mask(json.dumps("a@example.org\nb@mail.org")) == json.dumps("a@example.org\n<EMAIL>")


def test_an_address_stays_exactly_when_its_labels_end_in_a_listed_domain():
    rng, names = random.Random(0), ["example", "org", "notexample", "com", "example-org", "mail"]
    for _ in range(2000):
        labels = [*rng.choices(names, k=rng.randint(1, 4)), rng.choice(["org", "com"])]
        address = "ann@" + "".join(rng.choice([c, c.upper()]) for c in ".".join(labels))
        assert mask(address) == (address if labels[-2:] == ["example", "org"] else "<EMAIL>")


@pytest.mark.parametrize("given", ["example.org", "[EXAMPLE.org.]", "['@example.org']", "['*.example.org']"])
def test_the_ways_to_write_a_domain(given):
    recipe = build_recipe(None, {"inputs": "in", "output": "out"}, [f"pii.keep_domains={given}"])
    assert recipe.steps.pii.keep_domains == ("example.org",)


@pytest.mark.parametrize("given", ["a.org,b.org", "ann@example.org", "https://example.org", "['']", "'*'"])
def test_what_is_no_domain_is_refused(given):
    with pytest.raises(InputError, match=r"pii\.keep_domains.*expected a domain"):
        build_recipe(None, {"inputs": "in", "output": "out"}, [f"pii.keep_domains={given}"])


def test_a_run_masks_every_address_unless_told_otherwise(tmp_path):
    source = corpora.write_jsonl(tmp_path / "in.jsonl", ["a@example.org b@mail.org"])
    for options, text in ({}, "<EMAIL> <EMAIL>"), ({"keep_domains": "example.org"}, "a@example.org <EMAIL>"):
        manifest = curate(source, tmp_path / "out", steps={"pii": options})
        assert corpora.kept(tmp_path / "out")[0]["text"] == text
        assert manifest.steps[0].tally["e-mail addresses"] == text.count("<EMAIL>")
