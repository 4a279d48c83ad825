"""Made-up pages on which the `quality` step is compared with datatrove.

There are three good pages. For each rule there are seeded variations of them on both sides of its limit, and
some further pages mix the good text with the clutter of the web. This module needs only the standard library,
since remake_datatrove_verdicts.py imports it in datatrove's environment.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

VERDICTS_FILE = Path(__file__).parent / "tasks/steps/datatrove_verdicts.csv"

GOOD_PAGES = {
    "mill": """\
The mill at Harrow Bend had stood idle for forty years when the parish bought it. Nobody expected the \
wheel to turn again, and the first surveyor advised pulling the whole building down.
Dr. Okafor, a retired engineer, didn't agree. She spent one winter measuring every beam, and found that \
only the floor of the loft was rotten. Her report persuaded the council to wait.
Volunteers cleared the channel by hand during the following summer. They carried away twelve tons of \
silt, two bicycles and a remarkably well-preserved typewriter. A carpenter from the neighbouring valley \
cut new paddles from green oak.
"We opened the sluice on a Sunday," she remembers, "and for a minute nothing happened at all." Then the \
axle groaned, and dust fell from the rafters like snow. The stones now grind about 300 kilograms of rye \
each week.
Visitors are welcome between April and October. Children may work the small hoist, provided that an \
adult stands beside them.""",
    "soup": """\
Lentil soup is forgiving, which makes it a sensible first dish for a nervous cook. You'll need a heavy \
pot, a sharp knife and roughly an hour.

Begin with two onions, chopped as finely as your patience allows. Let them soften in oil over a low \
flame until they are golden (this takes longer than most books admit). Add cumin, a little turmeric and \
three cloves of garlic.

Rinse the lentils thoroughly, because they often hide small stones. Pour in enough water to cover \
everything by the width of a thumb. Should you salt it now or later? Experiments in our kitchen showed \
no difference worth arguing about.

After 25 minutes the lentils ought to have collapsed. Stir in lemon juice, taste, and correct the \
seasoning. Leftovers thicken overnight, so loosen them with stock before reheating. It's even better on \
the second day!""",
    "swifts": """\
Swifts spend more of their lives in the air than any other bird that breeds in our towns. They feed, \
drink and probably sleep on the wing. A young one may not land for two years after leaving its nest.
Their numbers have fallen sharply since modern roofs began to replace older ones. Renovation seals the \
gaps under the eaves where generations of birds have raised their chicks. Returning pairs batter \
themselves against the new boards for days.
Fortunately the remedy is cheap: a hollow brick costs less than a restaurant meal. Builders can set it \
high in a shaded wall, where it needs no maintenance. Playing recorded calls at dawn encourages \
newcomers to investigate.
Our street installed nine such bricks, and seven were occupied by the third season. Mr. Lindqvist keeps \
the observations in a notebook; his granddaughter draws the charts. Anyone with binoculars is invited to \
join the evening count.""",
}

_SENTENCES = [s for page in GOOD_PAGES.values() for s in re.split(r"(?<=[.?!])(?<![DM]r\.)\s+", page)]
# Each of these is one token to any tokenizer. Common words are listed as often as they occur.
_WORDS = [word for sentence in _SENTENCES for word in sentence.split() if re.fullmatch("[a-z]+", word)]
_STOP_WORDS = ["the", "be", "to", "of", "and", "that", "have", "with"]
# The lines, paragraphs or tokens of a page on which a share of them is measured.
_UNITS = 200
_SEEDS = 2
_CLUTTERED_PAGES = 40
_CLUTTER = [
    "Home",
    "Sign in | Register",
    "Share this article",
    "Read more...",
    "Posted on 12/03/2021 at 9:15 a.m. by J. R. Whitlock",
    "Tags: #food #history #birds",
    "- Opening hours: 10:00-17:00",
    "• Tickets cost $4.50 (children 50% off).",
    "See https://example.org/visit?day=3 or write to office@example.org.",
    "© 2021 Harrow Bend Society. All rights reserved.",
    "This site uses cookies to count its visitors.",
    "Please enable JavaScript to see the map.",
    "The wheel was rebuilt twice.[3][citation needed]",
    "“It wasn’t easy,” they said — and it’s true…",
    "  An indented note, with spaces after it.  ",
    "1 | 2 | 3 | Next »",
    "",
]


def checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _prose(rng: Random, characters: int) -> str:
    """Good sentences in a random order, cut to exactly this length."""
    text = " ".join(rng.sample(_SENTENCES, len(_SENTENCES)))
    assert len(text) >= characters
    return text[: characters - 1] + "."


def _phrase(rng: Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words))


def _mixed(rng: Random, share: float, special: Callable[[], str], ordinary: Callable[[], str]) -> list[str]:
    """`_UNITS` pieces in a random order, of which this share is special."""
    count = round(share * _UNITS)
    pieces = [special() for _ in range(count)] + [ordinary() for _ in range(_UNITS - count)]
    rng.shuffle(pieces)
    return pieces


def _scattered(rng: Random, phrases: Sequence[str], characters: int) -> str:
    """A page of this length, in which prose separates the phrases."""
    words = _prose(rng, characters - sum(len(phrase) + 1 for phrase in phrases)).split(" ")
    for place, phrase in zip(rng.sample(range(len(words)), len(phrases)), phrases, strict=True):
        words[place] += f" {phrase}"
    return " ".join(words)


def _repeated_parts(separator: str, rng: Random, share: float) -> str:
    # The first "Reply" is no repeat, so the page needs one more.
    return separator.join(_mixed(rng, share + 1 / _UNITS, lambda: "Reply", lambda: f"{_phrase(rng, 8)}."))


def _repeated_characters(separator: str, rng: Random, share: float) -> str:
    text = _prose(rng, round(300 / share) - 300 - 4 * len(separator))
    repeated = text[:300]
    return separator.join([repeated, text[300:600], text[600:800], repeated, text[800:]])


def _top_gram(size: int, rng: Random, share: float) -> str:
    phrase = " ".join(["finest", "garden", "chairs", "online"][:size])
    return _scattered(rng, [phrase] * 12, round(12 * len(phrase) / share))


def _repeated_grams(size: int, rng: Random, share: float) -> str:
    phrases = [_phrase(rng, size) for _ in range(4)]
    letters = len("".join(phrases).replace(" ", ""))
    return _scattered(rng, phrases * 2, round(letters / share))


def _word_count(rng: Random, count: int) -> str:
    return f"Of the rest, {_phrase(rng, count - 3)}."


def _word_length(rng: Random, mean: float) -> str:
    words = ["the", "and", "with"] * 4
    others = _UNITS - len(words)
    length, longer = divmod(round(mean * _UNITS) - len("".join(words)), others)
    for size, count in (length + 1, longer), (length, others - longer):
        words += rng.choices([word for word in _WORDS if len(word) == size], k=count)
    rng.shuffle(words)
    return " ".join(words)


def _tokens(special: Sequence[str], rng: Random, share: float) -> str:
    return " ".join(_mixed(rng, share, lambda: rng.choice(special), lambda: rng.choice(_WORDS)))


def _tokens_with_letters(rng: Random, share: float) -> str:
    return _tokens(["1887", "2024", "365"], rng, 1 - share)


def _lines(templates: Sequence[str], rng: Random, share: float) -> str:
    """This share of the lines is put into one of the templates."""
    line = partial(_phrase, rng, 12)
    return "\n".join(_mixed(rng, share, lambda: rng.choice(templates).format(line()), line))


def _stop_words(rng: Random, count: int) -> str:
    others = [word for word in _prose(rng, 900).split() if word.strip('.,"()').lower() not in _STOP_WORDS]
    return " ".join([*rng.sample(_STOP_WORDS, count) * 2, *others])


def _with_line(rng: Random, line: str) -> str:
    lines = rng.choice(list(GOOD_PAGES.values())).split("\n")
    lines.insert(rng.randrange(len(lines) + 1), line)
    return "\n".join(lines)


def _long_word(rng: Random, length: int) -> str:
    return _with_line(rng, f"The key is {'k' * length} for now.")


def _line_words(rng: Random, count: int) -> str:
    return _with_line(rng, f"{_phrase(rng, count)}.")


def _sentences(rng: Random, count: int) -> str:
    return "".join(sentence + rng.choice(" \n") for sentence in rng.sample(_SENTENCES, count)).strip()


def _short_lines(rng: Random, share: float) -> str:
    return "\n".join(_mixed(rng, share, lambda: f"{_phrase(rng, 9)[:20]}.", lambda: f"{_phrase(rng, 20)}."))


def _line_length(rng: Random, length: int) -> str:
    return "\n".join(f"{_phrase(rng, 20)[: length - 1]}." for _ in range(20))


def _one_repeated_line(rng: Random, share: float) -> str:
    line = "Back to the top page"
    return "\n".join([line, _prose(rng, round(len(line) / share) - 2 * len(line)), line])


def _newlines(rng: Random, share: float) -> str:
    # With its full stop each line has ten tokens. Blank lines make up the rest of the line feeds.
    lines = [f"{_phrase(rng, 9)}." for _ in range(_UNITS // 10)]
    for _ in range(round(share * _UNITS) - (len(lines) - 1)):
        lines[rng.randrange(len(lines) - 1)] += "\n"
    return "\n".join(lines)


def _cluttered(rng: Random) -> str:
    lines = rng.sample(_SENTENCES, rng.randrange(2, 25)) + rng.choices(_CLUTTER, k=rng.randrange(1, 20))
    rng.shuffle(lines)
    return rng.choice(["\n", "\n\n"]).join(lines)


class Limit(NamedTuple):
    value: float  # datatrove's default. It is an int if the rule counts something.
    make_page: Callable[[Random, Any], str]  # Makes a page that has the given measure.

    def measures(self) -> list[float]:
        """The limit itself, and values on both sides of it."""
        if isinstance(self.value, int):
            return [self.value - 1, self.value, self.value + 1]
        return [round(self.value * factor, 4) for factor in (0.9, 0.97, 1, 1.03, 1.1)]


LIMITS = {
    "gopher_repetition.max_repeated_paragraphs": Limit(0.3, partial(_repeated_parts, "\n\n")),
    "gopher_repetition.max_repeated_paragraph_characters": Limit(0.2, partial(_repeated_characters, "\n\n")),
    "gopher_repetition.max_repeated_lines": Limit(0.3, partial(_repeated_parts, "\n")),
    "gopher_repetition.max_repeated_line_characters": Limit(0.2, partial(_repeated_characters, "\n")),
    **{
        f"gopher_repetition.max_top_{size}_gram": Limit(limit, partial(_top_gram, size))
        for size, limit in {2: 0.2, 3: 0.18, 4: 0.16}.items()
    },
    **{
        f"gopher_repetition.max_repeated_{size}_grams": Limit(limit, partial(_repeated_grams, size))
        for size, limit in {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}.items()
    },
    "gopher_quality.min_words": Limit(50, _word_count),
    "gopher_quality.max_words": Limit(100_000, _word_count),
    "gopher_quality.min_word_length": Limit(3.0, _word_length),
    "gopher_quality.max_word_length": Limit(10.0, _word_length),
    "gopher_quality.max_hashes": Limit(0.1, partial(_tokens, ["#"])),
    "gopher_quality.max_ellipses": Limit(0.1, partial(_tokens, ["...", "…"])),
    "gopher_quality.max_bullet_lines": Limit(0.9, partial(_lines, ["- {}", "• {}", "  - {}"])),
    "gopher_quality.max_ellipsis_lines": Limit(0.3, partial(_lines, ["{}...", "{}…", "{}… "])),
    "gopher_quality.min_tokens_with_letters": Limit(0.8, _tokens_with_letters),
    "gopher_quality.min_stop_words": Limit(2, _stop_words),
    "c4.max_word_length": Limit(1000, _long_word),
    "c4.min_line_words": Limit(3, _line_words),
    "c4.min_sentences": Limit(5, _sentences),
    "fineweb.min_punctuated_lines": Limit(0.12, partial(_lines, ["{}.", "{}?", "{}!"])),
    "fineweb.max_short_lines": Limit(0.67, _short_lines),
    "fineweb.short_line_length": Limit(30, _line_length),
    "fineweb.max_repeated_line_characters": Limit(0.01, _one_repeated_line),
    "fineweb.max_newlines": Limit(0.3, _newlines),
}

# For each rule that is a switch, lines that set it off and lines that nearly do. Each goes into a good page.
SWITCHES = {
    "c4.citations": [
        "The roof is slate.[12]",
        "History of the roof[edit]",
        "The roof is slate.[citation needed] It leaks.[]",
        "The roof is slate.[a] It leaks [sic] badly.",
    ],
    "c4.unpunctuated_lines": [
        "The roof is slate",
        "The roof is slate...",
        "The roof is slate:",
        'They call it "the lid"',
        "Is the roof slate?",
    ],
    "c4.lorem_ipsum": ["Here is some Lorem Ipsum text.", "Lorem ipsum", "Here lorem and ipsum stand apart."],
    "c4.javascript_lines": [
        "Turn on JavaScript to go on.",
        "Use JAVASCRIPT { here }.",
        "A Java script runs.",
    ],
    "c4.curly_bracket": ["The set {1, 2} is small.", "a {", "Only a closing } is here."],
    "c4.policy_lines": [
        "Read our Terms of Use first.",
        "Read our Privacy Policy first.",
        "Read our cookie policy first.",
        "This site uses cookies too.",
        "You accept the use of cookies.",
        "We use cookies here.",
        "We bake cookies here.",
    ],
}


# Pages on which the step differs from datatrove on purpose, as docs/filters.md says.
DIFFERING_PAGES = {
    "differing: empty": "",
    "differing: spaces after full stops": "\n".join(f"{sentence} " for sentence in _SENTENCES),
    "differing: lines of white space": "\n \n".join(_SENTENCES),
    "differing: German": (
        "Die alte Mühle stand vierzig Jahre lang still, bevor die Gemeinde sie kaufte. Niemand glaubte, dass "
        "sich das Rad noch einmal drehen würde. Eine Ingenieurin vermaß im Winter jeden einzelnen Balken und "
        "fand nur den Boden morsch. Im folgenden Sommer räumten Freiwillige den Graben mit der Hand aus. "
        "Heute mahlen die Steine wieder jede Woche Roggen für die Bäckerei im Dorf."
    ),
}


def all_pages() -> dict[str, str]:
    """The pages by name. The name of a variation starts with its rule and a space."""
    pages = {f"good {name}": page for name, page in GOOD_PAGES.items()}
    for rule, limit in LIMITS.items():
        for seed in range(_SEEDS):
            for measure in limit.measures():
                pages[f"{rule} {measure} seed {seed}"] = limit.make_page(Random(f"{rule} {seed}"), measure)
    for rule, lines in SWITCHES.items():
        for number, line in enumerate(lines):
            pages[f"{rule} {number}"] = _with_line(Random(line), line)
    for seed in range(_CLUTTERED_PAGES):
        pages[f"cluttered {seed}"] = _cluttered(Random(seed))
    return pages | DIFFERING_PAGES


def kept_verdict(page: str, text: str) -> str:
    """How the file of verdicts says that a page was kept, with `text` as its text."""
    return "kept" if text == page else f"kept as {checksum(text)}"
