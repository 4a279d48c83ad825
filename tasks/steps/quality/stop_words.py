"""Stop words outside English, mostly from the stopwords-iso lists. Prose has many; keyword spam has few."""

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
# leaving out the long ones costs prose little.
_LONGEST_WORD = 4
# These are short enough, but they are nouns and adjectives, which lists of keywords are made of.
_CONTENT_WORDS = {
    "fr": "beau bon cher neuf",
    "hu": "jó nagy új",
    "id": "baik baru hari ibu",
    "it": "anni anno nome uomo vita",
    "pt": "ano anos boa boas bom bons dia hora mês nome nova novo obra povo tipo área",
    "ru": "вид вода глаз год дело день дом друг душа жена лицо люди мать мир мира нога ночь окно отец пол "
    "путь рука свет сила стол утро час",
    "tr": "iyi",
}

# Chinese, Japanese and Korean are matched by single characters, for which the package's lists do not serve:
# theirs, such as 大 and い, are as common inside keywords as in prose. These are particles, endings and
# pronouns. The Chinese ones are simplified, traditional and Cantonese.
_CHARACTERS = {
    "zh": "的了是在和与與不也都就而及或被把这這那其之我你您他她它们們有为為以于於从從对對将將但并並"
    "很吗嗎呢吧着著该該此个個没沒还還又再已曾所因由至到向让讓给給等些每各么麼却卻则則即虽雖据據要"
    "应應请請仍均须須嘅係喺唔咗佢啲",
    "ja": "のはをがにとでてたもへ",
    "ko": "은는이가을를의에로과와도다고서며면한할된요",
}

# A list of keywords may still hold a stop word or two, many times over, where prose has a variety.
# So the share leaves out this many of the text's commonest.
_COMMONEST_IGNORED = 2

# The least share is well under what terse prose has, such as a recipe. That depends on how much of its
# grammar a language puts into separate words, and on how full its list is. A language that borrows a list
# gets the lowest.
_LEAST_SHARES = {
    0.12: "th",
    0.1: "ko",
    0.08: "vi",
    0.06: "af bg br ca da de el eo es fa fr ga gl hi it nl no pt ro sv tl",
    0.04: "ar bn cs gu hr hu ja pl sk sl uk ur",
    0.03: "ru",
    0.02: "zh",
}
_LEAST_SHARE = 0.01

_FEWEST_WORDS, _FEWEST_CHARACTERS = 25, 80  # A text with fewer is too short to judge.
_EXCERPTS, _EXCERPT_WORDS = 8, 100  # A word is about five characters, or one of Chinese or Japanese.

# `\w` would cut words at their combining marks, so a word is whatever lies between separators.
_WORD = re.compile(r"[^\s\x00-@\[-`{-¿\u2000-\u206f،؛؟۔।॥։՝־]+")
_VOWEL_POINTS = re.compile("[\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u0652]")  # Hebrew and Arabic
# The three letters that become two are left as they are, which costs only a few pronouns.
_SERBIAN_IN_LATIN = str.maketrans("абвгдђежзијклмнопрстћуфхцчш", "abvgdđežzijklmnoprstćufhcčš")


class Found(NamedTuple):
    """How many different stop words a text has, and what share of its words are stop words."""

    distinct: int
    share: float


def version() -> str:
    return importlib.metadata.version("stopwordsiso")


def has_list(language: str) -> bool:
    import stopwordsiso

    return stopwordsiso.has_lang(_LISTS.get(language, language))


def least_share(language: str) -> float:
    return next((share for share, codes in _LEAST_SHARES.items() if language in codes.split()), _LEAST_SHARE)


def count(text: str, language: str, shortest: int = 1) -> Found | None:
    """The stop words among the words in the list's script, or None if there are too few of those to judge.

    So English quoted in Russian does not dilute it, and Hindi in Latin letters does not fail its list.
    Stop words with fewer characters than `shortest` are not counted.
    """
    name = _LISTS.get(language, language)
    by_character = name in ("zh", "ja")
    text = _folded(_excerpts(text, _EXCERPT_WORDS * (1 if by_character else 5)))
    if name == "hr":
        text = text.translate(_SERBIAN_IN_LATIN)
    known, script = _load(name)
    counts = Counter(_words(text, name))
    total = sum(n for word, n in counts.items() if _script(word[0]) == script)
    if total < (_FEWEST_CHARACTERS if by_character else _FEWEST_WORDS):
        return None
    found = sorted(
        (counts[word] for word in known.intersection(counts) if len(word) >= shortest), reverse=True
    )
    return Found(len(found), sum(found[_COMMONEST_IGNORED:]) / total)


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

    if characters := _CHARACTERS.get(name):
        return frozenset(characters), _script(characters[0])
    names = [name, _COMPLETED_BY.get(name, name)]
    listed = stopwordsiso.stopwords(names).difference(*(_CONTENT_WORDS.get(n, "").split() for n in names))
    words = [word for word in map(_folded, sorted(listed)) if word[:1].isalpha()]
    short = [word for word in words if _WORD.fullmatch(word) and sum(map(str.isalpha, word)) <= _LONGEST_WORD]
    ((script, _),) = Counter(_script(word[0]) for word in short).most_common(1)
    return frozenset(word for word in short if _script(word[0]) == script), script


@functools.lru_cache(8192)
def _script(character: str) -> str:
    script = unicodedata.name(character, "").partition(" ")[0] if character.isalpha() else ""
    return "CJK" if script in ("HIRAGANA", "KATAKANA") else script


def _folded(text: str) -> str:
    """One spelling for a word, whatever its case, its vowel points, and the keyboard that typed it."""
    text = _VOWEL_POINTS.sub("", unicodedata.normalize("NFC", text).lower())
    text = text.replace("\u0e4d\u0e32", "\u0e33")  # The Thai vowel "am" is typed as one character or two.
    return text.replace("ی", "ي").replace("ک", "ك")


def _excerpts(text: str, length: int) -> str:
    if len(text) <= _EXCERPTS * length:
        return text
    starts = (n * len(text) // _EXCERPTS for n in range(_EXCERPTS))
    return " ".join(text[start : start + length] for start in starts)
