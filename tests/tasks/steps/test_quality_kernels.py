"""The quality kernels that take several characters at a time, against plain Python."""

import random

import pytest

from shardwise.tasks.kernels.quality import c4, char_flags, counting, repeats, splitting

PIECES = [
    "word",
    "Word",
    "e.g.",
    "end.",
    "what?",
    "...",
    ".",
    "…",
    "#",
    "[1]",
    "é",
    "“",
    "ไทย",
    "x" * 40,
    *" " * 14,
]
BREAKS = ["\n", "\n", "\n\n", "\r\n", "\u2028", "\x85", "\n \n"]


def random_texts(seed):
    rng = random.Random(seed)
    for _ in range(60):
        lines = ["".join(rng.choices(PIECES, k=rng.choice([0, 2, 9, 200]))) for _ in range(4)]
        yield "".join(rng.choice(lines) + rng.choice(BREAKS) for _ in range(rng.randrange(7))) + lines[0]


@pytest.fixture(params=range(3))
def pages(request):
    return [(text, char_flags.code_points(text)) for text in random_texts(request.param)]


@pytest.fixture
def table():
    return char_flags.flag_table()


def test_counts(pages, table):
    for text, codes in pages:
        ellipses = text.count("...") + text.count("…")
        assert counting.count_signs(codes) == (text.count("#"), text.count("\n"), ellipses)
        assert counting.count_marked_lines(table, codes)[0] == len(text.splitlines())
        assert counting.count_filled_lines(table, codes, 30)[0] == sum(
            map(bool, map(str.strip, text.split("\n")))
        )
        assert counting.unspaced_share(table, codes) == 3 * text.count("ไทย") / max(
            1, sum(map(str.isalpha, text))
        )


def test_a_leading_nul_makes_another_line(table):
    assert repeats.repeated_parts(table, char_flags.code_points("a line\n\0a line"), 1) == (2, 0, 0)


def test_no_unspaced_script_lies_where_it_is_not_looked_for(table):
    unspaced = (table & char_flags.UNSPACED) != 0
    assert not unspaced[: counting._FIRST_UNSPACED].any()
    assert not unspaced[counting._PUNCTUATION :][: counting._PUNCTUATION_SIZE].any()


def test_long_repeated_lines(pages, table):
    for text, codes in pages:
        lines = [line for line in text.split("\n") if line.strip()]
        copies = [line for n, line in enumerate(lines) if line in lines[:n]]
        assert repeats.repeated_parts(table, codes, 1) == (len(lines), len(copies), sum(map(len, copies)))


@pytest.mark.parametrize(("least", "longest"), [(0, 1000), (3, 60), (3, 700)])
def test_c4_keeps_lines_and_counts_their_sentences(pages, table, least, longest):
    def sentences_in(line):
        tokens, _ = splitting.split(table, char_flags.code_points(line))
        count, ended = min(1, len(tokens)), False
        for start, stop, _, flags in tokens.tolist():
            if flags & char_flags.TERMINAL and stop - start == 1:
                ended = True
            elif ended and not flags & char_flags.PUNCTUATION:
                count, ended = count + 1, False
        return count

    for text, codes in pages:
        lines = [
            line.strip().replace("[1]", "")
            for line in text.splitlines()
            if len(line.split()) >= least and max(map(len, line.split()), default=0) <= longest
        ]
        for enough in 5, 1000:
            kept, is_changed, sentences, _ = c4.keep_lines(table, codes, c4.CITATIONS, least, longest, enough)
            assert is_changed == (kept.tolist() != codes.tolist())
            assert kept.tobytes().decode("utf-32-le") == "\n".join(lines).strip()
            assert min(sentences, enough) == min(sum(map(sentences_in, lines)), enough)


@pytest.mark.parametrize("phrase", c4._PHRASES)
def test_the_prefilter_of_c4_misses_no_phrase_wherever_it_lies(table, phrase):
    rule = c4._PHRASES[phrase]
    for before in range(70):
        for line in "x" * before + phrase, "x" * before + phrase.upper() + " and more":
            codes = char_flags.code_points(line)
            assert len(c4.keep_lines(table, codes, rule, 0, 1000, 0)[0]) == 0
            assert len(c4.keep_lines(table, codes, 0, 0, 1000, 0)[0]) == len(line)
