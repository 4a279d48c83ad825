"""The `quality` step gives datatrove's verdict, reason and text for the pages of tests/quality_pages.py.

datatrove_verdicts.csv holds what datatrove 0.10.1 said, so these tests do not need it installed. After a
change to the pages, make that file again from the root of the repository:

    python3 -m venv build/datatrove
    build/datatrove/bin/pip install datatrove==0.10.1 spacy==3.8.21 regex
    DO_NOT_TRACK=1 HF_HUB_OFFLINE=1 build/datatrove/bin/python tests/remake_datatrove_verdicts.py
"""

import csv

import pytest
from quality_pages import LIMITS, SWITCHES, VERDICTS_FILE, all_pages, checksum, kept_verdict
from verdicts import verdicts

from shardwise.tasks.records.record import Removal
from shardwise.tasks.steps import Quality
from shardwise.tasks.steps.quality.rules import SETS

# The step's options for each column of the file.
COLUMNS = {
    **{name: {"rules": name} for name in SETS},
    "c4_punctuated": {"rules": "c4", "c4": {"unpunctuated_lines": True}},
    "all": {},
}
# datatrove's name for each reason to remove a page.
REASONS = {
    "gopher_repetition.max_repeated_paragraphs": "dup_para_frac",
    "gopher_repetition.max_repeated_paragraph_characters": "dup_para_char_frac",
    "gopher_repetition.max_repeated_lines": "dup_line_frac",
    "gopher_repetition.max_repeated_line_characters": "dup_line_char_frac",
    **{f"gopher_repetition.max_top_{n}_gram": f"top_{n}_gram" for n in range(2, 5)},
    **{f"gopher_repetition.max_repeated_{n}_grams": f"duplicated_{n}_n_grams" for n in range(5, 11)},
    "gopher_quality.min_words": "gopher_short_doc",
    "gopher_quality.max_words": "gopher_long_doc",
    "gopher_quality.min_word_length": "gopher_below_avg_threshold",
    "gopher_quality.max_word_length": "gopher_above_avg_threshold",
    "gopher_quality.max_hashes": "gopher_too_many_hashes",
    "gopher_quality.max_ellipses": "gopher_too_many_ellipsis",
    "gopher_quality.max_bullet_lines": "gopher_too_many_bullets",
    "gopher_quality.max_ellipsis_lines": "gopher_too_many_end_ellipsis",
    "gopher_quality.min_tokens_with_letters": "gopher_below_alpha_threshold",
    "gopher_quality.min_stop_words": "gopher_enough_stop_words",
    "c4.lorem_ipsum": "lorem_ipsum",
    "c4.curly_bracket": "curly_bracket",
    "c4.min_sentences": "too_few_sentences",
    "fineweb.min_punctuated_lines": "line_punct_ratio",
    "fineweb.max_short_lines": "short_line_ratio",
    "fineweb.max_repeated_line_characters": "char_dup_ratio",
    "fineweb.max_newlines": "list_ratio",
}
# Every difference, by column and page: our verdict, and then datatrove's. docs/filters.md gives the causes.
DIFFERENCES = {
    "gopher_repetition": {
        "differing: empty": ("kept", "empty"),
        "differing: lines of white space": ("kept", "dup_line_frac"),
    },
    "gopher_quality": {"differing: German": ("kept", "gopher_enough_stop_words")},
    "fineweb": {
        "differing: empty": ("line_punct_ratio", "empty"),
        "differing: spaces after full stops": ("kept", "line_punct_ratio"),
    },
    "all": {
        "differing: empty": ("gopher_short_doc", "empty"),
        "differing: lines of white space": ("kept as 3461e57d", "dup_line_frac"),
        "differing: German": ("kept", "gopher_enough_stop_words"),
    },
}


@pytest.fixture(scope="module")
def pages():
    return all_pages()


@pytest.fixture(scope="module")
def recorded():
    """The columns of the file, each as a dict by the name of the page."""
    with VERDICTS_FILE.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {column: {row["page"]: row[column] for row in rows} for column in ("checksum", *COLUMNS)}


def our_verdicts(pages, **options):
    """The step's verdict on each page, spelled as in the file."""
    found = {}
    for (name, page), verdict in zip(
        pages.items(), verdicts(Quality(**options), pages.values()), strict=True
    ):
        if isinstance(verdict, Removal):
            found[name] = REASONS[verdict.reason]
        else:
            found[name] = kept_verdict(page, page if verdict is None else verdict)
    return found


def verdicts_with(pages, rule, value):
    """The verdicts on the variations for one rule, with its option set to this value."""
    rules, option = rule.split(".")
    variations = {name: page for name, page in pages.items() if name.startswith(f"{rule} ")}
    return our_verdicts(variations, rules=rules, **{rules: {option: value}})


def test_the_recorded_verdicts_are_for_these_pages(pages, recorded):
    checksums = {name: checksum(page) for name, page in pages.items()}
    assert checksums == recorded["checksum"], "The pages have changed. The top of this file says what to do."


@pytest.mark.parametrize("column", COLUMNS)
def test_verdicts_reasons_and_texts_are_datatroves_but_for_the_known_differences(pages, recorded, column):
    ours, theirs = our_verdicts(pages, **COLUMNS[column]), recorded[column]
    differences = {name: (ours[name], theirs[name]) for name in pages if ours[name] != theirs[name]}
    assert differences == DIFFERENCES.get(column, {})


def test_the_good_pages_pass_every_rule(recorded):
    good = [verdict for name, verdict in recorded["all"].items() if name.startswith("good")]
    assert [verdict.startswith("kept") for verdict in good] == [True] * 3


def test_every_rule_has_its_variations():
    options = {f"{name}.{option}" for name, rules in SETS.items() for option in rules.model_fields}
    not_in_datatrove = {"c4.rewrite", "gopher_quality.min_stop_word_share"}
    assert LIMITS.keys() | SWITCHES.keys() == options - not_in_datatrove


@pytest.mark.parametrize("rule", REASONS)
def test_datatrove_removes_some_of_a_rules_variations_by_it_but_not_all(recorded, rule):
    column = recorded[rule.partition(".")[0]]
    fired = {verdict == REASONS[rule] for name, verdict in column.items() if name.startswith(f"{rule} ")}
    assert fired == {True, False}


@pytest.mark.parametrize("rule", LIMITS)
def test_a_limit_that_is_slightly_off_either_way_would_be_noticed(pages, rule):
    limit = LIMITS[rule].value
    for moved in (limit - 1, limit + 1) if isinstance(limit, int) else (0.94 * limit, 1.06 * limit):
        assert verdicts_with(pages, rule, moved) != verdicts_with(pages, rule, limit), moved


@pytest.mark.parametrize("rule", SWITCHES)
def test_a_switch_changes_some_of_its_variations_but_not_all(pages, rule):
    on, off = verdicts_with(pages, rule, True), verdicts_with(pages, rule, False)
    assert {on[name] == off[name] for name in on} == {True, False}
