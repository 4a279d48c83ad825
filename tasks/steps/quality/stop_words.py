"""Stop words outside English, from the stopwords-iso lists. Prose is full of them; keyword spam is not."""

import functools
import importlib.metadata
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

# The list for a code of the detector, where it is not that of the same code. The package's Kurdish is Sorani.
_LISTS = {"bs": "hr", "sh": "hr", "sr": "hr", "mk": "bg", "nn": "no", "ckb": "ku", "ku": ""}
_COMPLETED_BY = {"uk": "ru"}  # The Ukrainian list lacks its commonest words, which Russian has too.

# The lists also hold words such as "money" and "work". The commonest words of a language are short, so
# leaving out the long ones costs prose little. Chinese, Japanese and Korean are matched by single characters.
_LONGEST_WORD = 4
_BY_CHARACTER = ("zh", "ja", "ko")

# A list of keywords may still hold a stop word or two, many times over, where prose has a variety.
# So the share leaves out this many of the text's commonest.
_BY_CHANCE = 2

# The least share is a third or less of what prose has. That depends on how much of its grammar a language
# puts into separate words, and on how full its list is. A language that borrows a list gets the lowest.
_LEAST_SHARES = {
    0.1: "af bg br ca da de el eo es fa fr ga gl hi it ko nl no pt ro sv th tl vi",
    0.08: "zh",
    0.04: "ar bn cs hr ja pl ru sk sl uk",
}
_LEAST_SHARE = 0.01

_FEWEST_WORDS = 25  # Fewer prove nothing.
_EXCERPTS, _EXCERPT_WORDS = 8, 100  # A word is about five characters, or one of Chinese or Japanese.

# `\w` would cut words at their combining marks, so a word is whatever lies between separators.
_WORD = re.compile(r"[^\s\x00-@\[-`{-¿\u2000-\u206f،؛؟۔।॥։՝־]+")
_VOWEL_POINTS = re.compile("[\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u0652]")  # Hebrew and Arabic


class Found(NamedTuple):
    distinct: int
    share: float


def version() -> str:
    return importlib.metadata.version("stopwordsiso")


def has_list(language: str) -> bool:
    import stopwordsiso

    return stopwordsiso.has_lang(_LISTS.get(language, language))


def least_share(language: str) -> float:
    return next((share for share, codes in _LEAST_SHARES.items() if language in codes.split()), _LEAST_SHARE)


def count(text: str, language: str) -> Found | None:
    """The stop words among the words in the list's script, or None if there are too few of those to judge.

    So English quoted in Russian does not dilute it, and Serbian in Cyrillic does not fail a list in Latin.
    """
    name = _LISTS.get(language, language)
    text = _folded(_excerpts(text, _EXCERPT_WORDS * (1 if name in ("zh", "ja") else 5)))
    known, script = _load(name)
    counts = Counter(_words(text, name))
    if (total := sum(n for word, n in counts.items() if _script(word[0]) == script)) < _FEWEST_WORDS:
        return None
    found = sorted((counts[word] for word in known.intersection(counts)), reverse=True)
    return Found(len(found), sum(found[_BY_CHANCE:]) / total)


def _words(text: str, name: str) -> list[str]:
    if name in ("zh", "ja"):
        return list(text)
    if name == "th":
        return _thai_words().findall(text)
    words = _WORD.findall(text)
    # Korean writes its particles as the last syllable of a word.
    return [word[-1] for word in words] if name == "ko" else words


@functools.cache
def _thai_words() -> re.Pattern[str]:
    """Thai has no spaces. Between stop words, every three characters count as a word."""
    stop_word = "|".join(sorted(_load("th")[0], key=lambda word: (-len(word), word)))
    return re.compile(f"{stop_word}|(?:(?!{stop_word})[ก-๎]){{1,3}}")


@functools.cache
def _load(name: str) -> tuple[frozenset[str], str]:
    """The short words of a list, and the script of most of them."""
    import stopwordsiso

    longest = 1 if name in _BY_CHARACTER else _LONGEST_WORD
    listed = stopwordsiso.stopwords([name, _COMPLETED_BY.get(name, name)])
    words = [word for word in map(_folded, sorted(listed)) if word[:1].isalpha()]
    short = [word for word in words if _WORD.fullmatch(word) and sum(map(str.isalpha, word)) <= longest]
    ((script, _),) = Counter(_script(word[0]) for word in short).most_common(1)
    return frozenset(word for word in short if _script(word[0]) == script), script


@functools.lru_cache(8192)
def _script(character: str) -> str:
    script = unicodedata.name(character, "").partition(" ")[0] if character.isalpha() else ""
    return "CJK" if script in ("HIRAGANA", "KATAKANA") else script


def _folded(text: str) -> str:
    """One spelling for a word, whatever its case, its vowel points, and the keyboard that typed it."""
    text = _VOWEL_POINTS.sub("", unicodedata.normalize("NFC", text).lower())
    return text.replace("ی", "ي").replace("ک", "ك")


def _excerpts(text: str, length: int) -> str:
    if len(text) <= _EXCERPTS * length:
        return text
    starts = (n * len(text) // _EXCERPTS for n in range(_EXCERPTS))
    return " ".join(text[start : start + length] for start in starts)
