import random
import re

import pytest

from shardwise.tasks.steps.semantic.windows import TokenPlaces, windows_of


def by_words(text):
    return TokenPlaces([word.span() for word in re.finditer(r"\S+", text)], text.count("?"))


def numbered(count):
    return " ".join(map(str, range(count)))


def test_a_short_text_is_one_window_as_it_is():
    assert [window.text for window in windows_of(" a b\n", by_words, 10, 4)] == [" a b\n"]


@pytest.mark.parametrize("seed", range(40))
def test_windows_reach_from_start_to_end_and_leave_no_gap_while_they_suffice(seed):
    rng = random.Random(seed)
    width, most = rng.randint(2, 30), rng.randint(2, 8)
    count = rng.randint(1, width * most * rng.choice([1, 2, 50]))
    windows = windows_of(numbered(count), by_words, width, most)
    seen = [word for window in windows for word in window.text.split()]
    assert len(windows) == min(most, -(-count // width))
    assert all(window.tokens == len(window.text.split()) <= width for window in windows)
    assert (seen[0], seen[-1]) == ("0", str(count - 1))
    assert count > width * most or set(seen) == set(numbered(count).split())


@pytest.mark.parametrize(
    "text", ["word " * 10**6, "x" * 10**7, " " * 10**7], ids=["words", "one word", "blank"]
)
def test_a_huge_text_is_cut_before_it_is_tokenized(text):
    tokenized = []
    windows_of(text, lambda part: tokenized.append(len(part)) or by_words(part), 100, 8)
    assert sum(tokenized) <= 8 * 100 * 8


@pytest.mark.parametrize(("text", "windows"), [("", 0), (" \n", 0), ("??? abc", 0), ("? abcdef", 1)])
def test_a_text_that_the_model_cannot_read_has_no_windows(text, windows):
    assert len(windows_of(text, by_words, 10, 4)) == windows


def test_a_lone_surrogate_does_not_reach_the_tokenizer():
    (window,) = windows_of("a broken \ud800 character", by_words, 10, 4)
    assert window.text.encode() == b"a broken ? character"
