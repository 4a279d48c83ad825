import random
import unicodedata
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from alphabets import SCRIPTS, span

from shardwise.tasks.kernels.text import words
from shardwise.tasks.kernels.text.words import last_words, word_blocks, word_hashes

BLOCK = words._BLOCK_BYTES
UNSPACED = [(0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF)]
UNSPACED += [(0x20000, 0x3FFFF)]


def reference(text, symbols):
    pieces = []
    for character in unicodedata.normalize("NFKC", text).casefold():
        if any(first <= ord(character) <= last for first, last in UNSPACED):
            pieces.append(f" {character} ")
        elif character.isalnum() or unicodedata.category(character).startswith("M"):
            pieces.append(character)
        elif symbols and unicodedata.category(character)[0] in "PS":
            pieces.append(f" {character} ")
        else:
            pieces.append(" ")
    return "".join(pieces).split()


@cache
def hashed(word):
    value = 0
    for character in word:
        value = (value + ord(character)) * int(words.BASE) % 2**64
    return value


def expected(texts, symbols=False):
    return [list(map(hashed, reference(text, symbols))) for text in texts]


def by_text(data, offsets, symbols=False):
    hashes, word_offsets = word_hashes(data, offsets, symbols)
    return [hashes[start:stop].tolist() for start, stop in pairwise(word_offsets)]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("It's 3.14, snake_case!", "it s 3 14 snake case"),
        ("Straße STRASSE ẞ", "strasse strasse ss"),
        ("ΟΔΟΣ οδος", "οδοσ οδοσ"),
        ("ﬁne Ｆｕｌｌ１ ½", "fine full1 1 2"),
        ("cafe\u0301 café", "café café"),
        ("a\u0302\u0323 â\u0323", "ậ ậ"),
        ("a=\u0338b", "a b"),
        ("हिन्दी भाषा।", "हिन्दी भाषा"),
        ("مَرْحَبًا، ﻻ", "مَرْحَبًا لا"),
        ("\u1112\u1161\u11ab글 말", "한글 말"),
        ("ｶﾞｷabc漢字。", "ガ キ abc 漢 字"),
        ("น้ำ", "น \u0e49 \u0e4d า"),
        ("a\ud83db😀c", "a b c"),
        ("", ""),
    ],
)
def test_words_of_known_texts(pack, text, found):
    assert by_text(*pack([text])) == [list(map(hashed, found.split()))]


def test_symbols_are_words_on_request(pack):
    found = "a + = b_ ≠ ( 1 ⁄ 2 ) . . . 😀".replace("_", " _").split()
    assert by_text(*pack(["A+=b_ =\u0338 （½）… 😀"]), symbols=True) == [list(map(hashed, found))]


@pytest.mark.parametrize("symbols", [False, True])
@pytest.mark.parametrize("script", [*SCRIPTS, "mixed"])
def test_random_texts_match_the_reference(pack, script, symbols):
    rng = random.Random(script)
    alphabet = [*SCRIPTS.get(script, "".join(SCRIPTS.values())), " ", "a", "a long run of ASCII text"]
    texts = ["".join(rng.choices(alphabet, k=rng.choice([0, 1, 2, 5, 20, 90]))) for _ in range(300)]
    assert by_text(*pack(texts), symbols) == expected(texts, symbols)


@pytest.mark.parametrize("symbols", [False, True])
def test_every_assigned_character_matches_the_reference(pack, symbols):
    characters = [c for c in span(0, 0x10FFFF) if unicodedata.category(c) not in ("Cn", "Co")]
    texts = ["x".join(characters[start : start + 50]) for start in range(0, len(characters), 50)]
    assert by_text(*pack(texts), symbols) == expected(texts, symbols)


def test_every_decomposed_character_has_the_words_of_its_composed_form(pack):
    composed = [c for c in span(0, 0x1FFFF) if not unicodedata.is_normalized("NFKD", c)]
    decomposed = [unicodedata.normalize("NFKD", c) for c in composed]
    assert by_text(*pack(decomposed)) == by_text(*pack(composed))


def test_a_mark_does_not_join_the_text_before(pack):
    texts = ["e", "\u0301", "ｶ", "", "ﾞ", "e\u0301", "e\u0301"]
    assert by_text(*pack(texts)) == expected(texts)


def test_a_block_may_end_anywhere(pack):
    texts = ["plain and long enough e\u0323\u0302 ｶﾞ漢㌖𐐀ß", "", "\u1112\u1161\u11ab word"]
    wanted = expected(texts)
    for room in range(pack(texts)[1][-1] + 2):
        assert by_text(*pack([" " * (BLOCK - room), *texts]))[1:] == wanted


def test_a_word_may_be_longer_than_a_block(pack):
    texts = ["é" * BLOCK + " end"]
    assert by_text(*pack(texts)) == [[hashed("é" * BLOCK), hashed("end")]]


def test_blocks_repeat_the_overlap_of_an_unfinished_text(pack):
    batch = pack(["one two", " ".join(map(str, range(30_000)))])
    (first, first_ends), (second, second_ends) = [(h.copy(), e) for h, e in word_blocks(*batch, overlap=3)]
    assert (first_ends.tolist(), second_ends.tolist()) == ([2], [len(second)])
    assert second[:3].tolist() == first[-3:].tolist()
    assert [*first, *second[3:]] == word_hashes(*batch)[0].tolist()


def test_last_words_whatever_blocks_a_text_spans(pack):
    rng = random.Random(0)
    lengths = rng.choices([0, 1, 7, 8, 9, 300, 30_000], k=60)
    texts = [" ".join(map(str, range(length))) + " " * rng.choice([0, 0, BLOCK]) for length in lengths]
    assert last_words(*pack(texts), 8).tolist() == [([0] * 8 + own)[-8:] for own in expected(texts)]
    assert last_words(*pack([]), 8).shape == (0, 8)


@pytest.mark.parametrize("symbols", [False, True])
def test_no_character_overfills_a_block(pack, symbols):
    data, offsets = pack(c for c in span(0, 0x1FFFF) if not unicodedata.is_normalized("NFKC", c))
    words_per_byte = np.diff(word_hashes(data, offsets, symbols)[1]) / np.diff(offsets)
    assert words_per_byte.max() == 2
    assert len(word_hashes(*pack(["㌖" * BLOCK]))[0]) == 6 * BLOCK


def test_a_huge_pile_of_marks_is_normalised_in_pieces_wherever_it_lies(pack, monkeypatch):
    lengths = []
    normalize = unicodedata.normalize
    monkeypatch.setattr(unicodedata, "normalize", lambda f, s: lengths.append(len(s)) or normalize(f, s))
    pile = "e\u0301 a" + "\u0301\u0323" * 50_000 + " b"
    first, *others = [by_text(*pack([" " * shift, pile]))[1] for shift in (0, 333, BLOCK - 3)]
    assert len(first) == 3
    assert others == [first, first]
    assert max(lengths) < 1000


@pytest.mark.parametrize(
    "text",
    [
        "Größere Übungen für Anfänger…",
        "Tiếng Việt có nhiều dấu",
        "中文，全角（标点）。",
        "がぎぐ、パソコン１２３",
        "한국어 문장 ㅋㅋ",
        "ज़्यादा लड़कियाँ हिन्दी पढ़ती हैं",
        "বাংলা ভাষা কোথায়",
        "தமிழ்நாடு போனான்",
        "น้ำที่นี่ผู้ใหญ่",
        "اللُّغَةُ العربية",
        "❤️ 👍🏽",
    ],
)
def test_ordinary_text_never_leaves_compiled_code(pack, monkeypatch, text):
    monkeypatch.delattr(words, "_normalised")
    assert by_text(*pack([text])) == expected([text])


def test_offsets_may_cover_part_of_the_data(pack):
    data, offsets = pack(["skipped", "e\u0301 b", "c", "skipped"])
    assert by_text(data, offsets[1:-1].astype(np.int32)) == expected(["é b", "c"])


def test_a_character_cut_short_does_not_reach_into_the_next_text():
    data = np.frombuffer(b"a\xf0\x9f" + b"bc\xe6" + b"d\xc3", np.uint8)
    assert by_text(data, np.array([0, 3, 6, 8])) == expected(["a", "bc", "d"])


@pytest.mark.parametrize("offsets", [[], [0, 4], [-1, 2], [0, 2, 1]])
def test_offsets_outside_the_data_are_refused(pack, offsets):
    with pytest.raises(ValueError, match="ascending order from 0 to 3"):
        word_hashes(pack(["abc"])[0], np.array(offsets, np.int64))


@pytest.mark.parametrize("seed", range(6))
def test_long_runs_of_ascii_give_the_same_words_as_single_characters(pack, seed):
    """ASCII is read 64 bytes at a time, and words of up to 16 letters are hashed at once."""
    rng = random.Random(seed)
    gaps = [chr(code) for code in range(128) if not chr(code).isalnum()]
    others = ["é", "\u0301", "’", "漢", "か\u3099", "ﬁ", "\u0338", "😀"]

    def piece():
        word = rng.choices("azAZ09mM", k=rng.choice([1, 2, 5, 15, 16, 17, 63, 64, 65, 130]))
        return "".join(
            word + rng.choices(others if rng.random() < 0.1 else gaps, k=rng.choice([1, 1, 2, 70]))
        )

    texts = ["".join(piece() for _ in range(rng.randrange(40)))[rng.randrange(3) :] for _ in range(150)]
    assert by_text(*pack(texts)) == expected(texts)


def test_no_character_that_is_skipped_by_its_first_byte_depends_on_the_one_before():
    depends = words.tables().contexts & words._DEPENDS
    assert depends[0x300]
    assert not depends[:0x300].any()
    assert not depends[0x4000:0xA000].any()
