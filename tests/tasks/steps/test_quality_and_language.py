import json
import random
import re
from collections import Counter

import corpora
import pytest
from inline import curate
from verdicts import verdicts

from shardwise.flows import InputError
from shardwise.flows.recipe.loading import build_recipe
from shardwise.infra.output.writers import read_records
from shardwise.tasks.kernels.quality import char_flags, repeats, splitting
from shardwise.tasks.records.record import Removal
from shardwise.tasks.steps import Language, Quality
from shardwise.tasks.steps.quality.rules import ENGLISH, SPACES

ARTICLE = (
    "The harbour was quiet when the first boats came back with their catch. Fishermen sorted the nets on the "
    "pier, and gulls circled above them. By noon the market had filled with people who wanted to buy "
    "something fresh. A cook from the old hotel argued about the price of crabs. Later that evening rain "
    "swept across the bay, so everyone hurried home to have supper. Only one lamp still burned in the office."
)
FOREIGN = {
    "de": "Der Hafen war ruhig, als die ersten Boote mit ihrem Fang zurückkamen. Die Fischer sortierten ihre "
    "Netze auf der Mole, während Möwen über ihnen kreisten. Gegen Mittag füllte sich der Markt mit "
    "Menschen, die etwas Frisches kaufen wollten. Ein Koch aus dem Hotel stritt über den Preis der Krabben. "
    "Am Abend zog Regen über die Bucht, und alle eilten nach Hause. Nur im Büro brannte noch eine Lampe.",
    "zh": "第一批渔船带着收获回来的时候，港口还很安静。渔民们在码头上整理渔网，海鸥在头顶盘旋。\n"
    "到了中午，市场里挤满了想买新鲜海产的人。傍晚大雨扫过海湾，大家都赶回家吃晚饭。",
    "th": "ท่าเรือเงียบสงบเมื่อเรือลำแรกกลับมาพร้อมปลาที่จับได้ ชาวประมงคัดแยกอวนอยู่บนสะพาน\n"
    "พอถึงเที่ยงตลาดก็เต็มไปด้วยผู้คนที่ต้องการซื้อของสด ตอนเย็นฝนตกหนักทุกคนจึงรีบกลับบ้าน",
}


def verdict(text, **options):
    return verdicts(Quality(**options), [text])[0]


def split(text):
    tokens, hashes = splitting.split(char_flags.flag_table(), char_flags.code_points(text))
    return [text[start:stop] for start, stop, *_ in tokens], tokens, hashes


@pytest.mark.parametrize(
    ("text", "reason", "score"),
    [
        ("a b c\nd e f\na b c", "gopher_repetition.max_repeated_lines", 1 / 3),
        ("a b c\n\nd e f\n\na b c", "gopher_repetition.max_repeated_paragraphs", 1 / 3),
        ("buy now " * 10, "gopher_repetition.max_top_2_gram", 70 / 80),
        ("Only four words, sadly.", "gopher_quality.min_words", 4),
        ("the of " * 30, "gopher_quality.min_word_length", 2.5),
        ("- the thing and\n" * 30, "gopher_quality.max_bullet_lines", 1),
        ("the thing and 1234 " * 30, "gopher_quality.min_tokens_with_letters", 0.75),
        ("cheap shoes online free shipping " * 30, "gopher_quality.min_stop_words", 0),
        (f"{ARTICLE} Lorem Ipsum.", "c4.lorem_ipsum", 1),
        (f"{ARTICLE} {{", "c4.curly_bracket", 1),
        ("Mr. Smith came at 5 p.m. today. He left!", "c4.min_sentences", 2),
        (ARTICLE[:-1], "fineweb.min_punctuated_lines", 0),
        ("Yes.\nNo.\nMaybe so.", "fineweb.max_short_lines", 1),
    ],
)
def test_the_audit_gives_the_rule_and_the_measure(text, reason, score):
    rules, option = reason.split(".")
    assert verdict(text, rules=[rules]) == Removal(reason, pytest.approx(score))
    off = {rules: {option: None if option.startswith("m") else False}}
    assert getattr(verdict(text, rules=[rules], **off), "reason", None) != reason


def test_c4_keeps_the_good_lines():
    page = f"Home\n  {ARTICLE}[12][edit]\r\nPlease enable JavaScript {{ now.\nRead our Privacy Policy here."
    assert verdict(page, rules="c4") == ARTICLE
    assert verdict(page, rules="c4", c4={"rewrite": False}) is None
    assert verdict(ARTICLE) is None


@pytest.mark.parametrize("gap", ["\n\n\n\n", "\r\n\r\n\r\n\r\n", "\n \n \n \n"])
def test_blank_lines_are_not_repetition(gap):
    assert verdict(gap.join(corpora.article(n, 30) for n in range(20)), rules="gopher_repetition") is None


@pytest.mark.parametrize("text", ["", " ", "\n\n", "\ud800", "."])
def test_next_to_nothing_is_too_short_rather_than_repetitive(text):
    reasons = [getattr(verdict(text, rules=name), "reason", None) for name in Quality().rules[1:]]
    assert reasons[:2] == ["gopher_quality.min_words", "c4.min_sentences"]
    assert reasons[2].startswith("fineweb")
    assert verdict(text, rules="gopher_repetition") is None


@pytest.mark.parametrize("unit", [*"a1 .-[(\n'", "a.", "a-", "[1", "a'", "1%", "a "])
def test_long_runs_finish(unit):
    """At this length, quadratic time would be minutes for each."""
    assert verdict(unit * 500_000, rules="gopher_quality").reason.startswith("gopher_quality")
    assert isinstance(
        verdict(f"a b {unit * 500_000} c", c4={"max_word_length": None}, rules="c4,fineweb"), Removal
    )


def test_a_text_beyond_the_measured_part_is_never_cut():
    text = (ARTICLE + "\nMenu\n") * 6000
    assert verdict(text, rules="c4") is None
    assert verdict(text, rules="gopher_quality").score == pytest.approx(len(text.split()), rel=0.01)


def test_other_languages_skip_the_rules_that_do_not_fit(tmp_path):
    spam = "\n".join([FOREIGN["zh"]] * 5)
    source = corpora.write_jsonl(tmp_path / "in.jsonl", [ARTICLE, *FOREIGN.values(), spam])
    manifest = curate(source, tmp_path / "out", steps="quality")
    assert [record["text"] for record in corpora.kept(tmp_path / "out")] == [ARTICLE, *FOREIGN.values()]
    assert manifest.steps[0].tally == {ENGLISH: 4, SPACES: 3}


@pytest.mark.parametrize("stop", ["։", "።", "।", "۔", "᠃", "．"])
def test_the_full_stops_of_other_scripts_end_sentences(stop):
    assert verdict(FOREIGN["de"].replace(".", stop)) is None


def test_length_bounds():
    step = Quality(rules=[], min_characters=2, max_characters=3)
    expected = [Removal("min_characters", 1), None, Removal("max_characters", 4)]
    assert verdicts(step, [" 4 ", "42", "4242"]) == expected


def test_tokens_are_those_of_an_english_tokenizer():
    text = 'Dr. Lee didn\'t pay $5.50 (or 10%) for "well-known" U.S. maps... see https://a.org/b-c,'
    text += " and/or 3-4km."
    expected = (
        'Dr. Lee did n\'t pay $ 5.50 ( or 10 % ) for " well - known " U.S. maps ... see https://a.org/b-c ,'
    )
    assert split(text)[0] == [*expected.split(), "and", "/", "or", "3", "-", "4", "km", "."]


def test_tokens_cover_all_but_white_space():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices("aAtsm1 \n.-'’(),:/%$+…漢😀\ud800\U0010ffff", k=rng.randrange(20)))
        words, _, hashes = split(text)
        assert all(words)
        assert "".join(words) == "".join(text.split())
        assert hashes.tolist() == splitting.token_hashes(" ".join(words)).tolist()


def test_repeats_equal_a_plain_count():
    rng = random.Random(1)
    for _ in range(500):
        words = rng.choices(["a", "bb", "ccc"][: rng.randint(1, 3)], k=rng.randrange(80))
        expected = [0] * 11
        for n in range(2, min(len(words), 10) + 1):
            grams = [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]
            seen, at = set(), 0
            while at < len(grams):
                expected[n] += len("".join(grams[at])) * (grams[at] in seen)
                at += n if grams[at] in seen else seen.add(grams[at]) or 1
            if n < 5:
                ((top, count),) = Counter(grams).most_common(1)
                expected[n] = len(" ".join(top)) * count
        assert repeats.repeated_grams(*split(" ".join(words))[1:]).tolist() == expected

        text = "".join(rng.choices("ab \n\n", k=40))
        lines = [line for line in re.split("\n+", text) if line.strip()]
        copies = [line for n, line in enumerate(lines) if line in lines[:n]]
        found = repeats.repeated_parts(char_flags.flag_table(), char_flags.code_points(text), 1)
        assert found == (len(lines), len(copies), sum(map(len, copies)))


@pytest.mark.skipif(not corpora.SHARED.exists(), reason="needs the web sample and datatrove's verdicts")
@pytest.mark.parametrize("rules", Quality().rules)
def test_verdicts_agree_with_datatrove(rules):
    pages = {page["id"]: page["text"] for page in read_records(str(corpora.SHARED / "data/web.jsonl.zst"))}
    theirs = list(
        map(json.loads, (corpora.SHARED / "data/web_datatrove_verdicts.jsonl").read_text().splitlines())
    )
    ours = verdicts(Quality(rules=rules), [pages[row["id"]] for row in theirs])
    agreed = sum(
        isinstance(mine, Removal) == bool(row[rules]) for mine, row in zip(ours, theirs, strict=True)
    )
    assert agreed / len(theirs) >= (0.96 if rules == "gopher_quality" else 0.99)


def test_language_keeps_what_is_asked_for():
    texts = [ARTICLE, ARTICLE.upper(), *FOREIGN.values(), "12 + 34", "", f"{ARTICLE}\ud800"]
    found = verdicts(Language(keep=["en", "zh"]), texts)
    reasons = [removal and (removal.detail or removal.reason) for removal in found]
    assert reasons == [None, None, "de", None, "th", "no letters", "no letters", None]
    assert found[2].score > 0.9
    assert verdicts(Language(min_confidence=1), [ARTICLE])[0].reason == "min_confidence"


def test_a_long_page_is_not_judged_by_its_start():
    assert verdicts(Language(keep="de"), [ARTICLE * 4 + FOREIGN["de"] * 40]) == [None]


def test_norwegian_is_not_false():
    recipe = build_recipe(None, {"inputs": "a", "output": "b"}, ["language.keep=[no, DE]"])
    assert recipe.steps.language.keep == ("no", "de")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("language.keep=[eng]", "did you mean 'en'"),
        ("quality.rules=[gopher_qualty]", "did you mean 'gopher_quality'"),
        ("quality.fineweb.max_short_line=0.5", "did you mean 'max_short_lines'"),
        ("quality.fineweb.max_short_lines=67", "less than or equal to 1"),
        ("quality.gopher_quality.max_words=10", "min_words is above max_words"),
        ("decontaminate.field=question", "decontaminate.against is missing"),
    ],
)
def test_bad_options_are_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        build_recipe(None, {"inputs": "a", "output": "b"}, [assignment])
