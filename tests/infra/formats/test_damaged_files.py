"""Files that are damaged as people damage them. No row may leave the counts without a message."""

import csv
import io
import json
import random
import re
from typing import NamedTuple

import pytest
from staged import format_of, saved

from shardwise.infra.errors import ShardwiseError
from shardwise.infra.formats.doubts import OF_REJECTION
from shardwise.infra.formats.json.lines import LineReader
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.rejection import Rejection
from shardwise.infra.formats.staging import stage
from shardwise.infra.storage import no_progress

SEEDS = range(200)
WORDS = ["the", "harbour", "was", "dug", "in", "spring", "and", "boats", "came", "late", "1821"]
COLUMNS = [("id", "text"), ("text", "label"), ("label", "text"), ("id", "text", "day"), ("url", "text", "id")]
MARK = re.compile(r"row\d+x")


def make_records(rng):
    """Each text holds a mark of its row. Some files have commas, quotes or line breaks in their texts."""
    columns, extras = rng.choice(COLUMNS), rng.choice([[], [], ["well,"], ["well,", '"so"', "end.\n"]])
    records = []
    for n in range(rng.choice([4, 12, 60])):
        values = {
            "id": str(n),
            "text": " ".join(["Then", f"row{n}x", *rng.choices(WORDS + extras, k=rng.randint(2, 8)), "too"]),
            "label": rng.choice(["good", "bad"]),
            "day": f"2024-01-{n % 28 + 1:02}",
            "url": f"https://vell.example/{n}",
        }
        records.append({name: values[name] for name in columns})
    return records


def table(records, separator, rng):
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(buffer := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([list(records[0]), *(record.values() for record in records)])
    return buffer.getvalue()


WRITERS = {
    "a.csv": lambda records, rng: table(records, rng.choice(",,;"), rng),
    "a.tsv": lambda records, rng: table(records, "\t", rng),
    "a.jsonl": lambda records, rng: "".join(json.dumps(record) + "\n" for record in records),
    "a.json": lambda records, rng: json.dumps(
        rng.choice([records, {"version": 1, "data": records}]), indent=rng.choice([None, 2])
    ),
}


def replace_one(pattern, new):
    """A damage that replaces one match of the pattern, below the first row's start."""

    def damage(text, rng):
        first = MARK.search(text)
        places = list(re.compile(pattern).finditer(text, max(first.start() - 6, 0) if first else len(text)))
        if not places:
            return text
        place = rng.choice(places)
        return text[: place.start()] + place.expand(new) + text[place.end() :]

    return damage


open_quote, close_quote = replace_one("Then", '"Then'), replace_one("too", 'too"')


def move_header_down(text, rng):
    header, *lines = text.splitlines(True)
    lines.insert(rng.randint(1, 3), header)
    return "".join(lines)


ANYWHERE = [
    open_quote,
    close_quote,
    lambda text, rng: close_quote(open_quote(text, rng), rng),
    lambda text, rng: close_quote(open_quote(text, rng), rng),
    replace_one('"', ""),
    replace_one('"', "\N{RIGHT DOUBLE QUOTATION MARK}"),
    replace_one(" ", ' 5" '),
    replace_one(" ", "\n"),
    replace_one("too", r"too\\"),
    replace_one("\n", "\n\n"),
    replace_one("\n", "\r\n"),
    replace_one("\n", "\r"),
    replace_one("the", "th\udce9"),  # This is saved as a byte of Windows-1252.
    lambda text, rng: text[: rng.randrange(len(text) // 2, len(text))],
]
IN_TABLES = [replace_one("[,;\t]", ""), replace_one("[,;\t]", r"\g<0>\g<0>"), replace_one('""', '"')]
IN_JSON = [
    replace_one("\n", ""),
    replace_one(r"[][{}]", ""),
    replace_one(r"[][{}]", r"\g<0>\g<0>"),
    replace_one(",", ""),
    replace_one(r"\}", ",}"),
    replace_one(r'\\"', '"'),
]


class Reading(NamedTuple):
    records: list
    messages: list  # what the run would print; a rejection by itself is not among them


def read(path):
    try:
        format = format_of(path)
        with (copy := path.with_name("staged")).open("wb") as sink:
            doubts = stage(str(path), format, ReadOptions(), sink, no_progress).doubts
    except ShardwiseError as error:
        return Reading([], [str(error)])
    batches = LineReader(str(copy), ReadOptions(), framed=True).read(0, 1 << 30, 1 << 20)
    records = [record for batch in batches for record in batch.records]
    reasons = [record.reason for record in records if isinstance(record, Rejection)]
    messages = [*doubts, *filter(None, map(OF_REJECTION.get, reasons))]
    if format.csv and format.csv.lines_above:
        messages.append("the run notes the lines above a header")
    if not any(isinstance(record, dict) and "text" in record for record in records):
        messages.append("the run stops, as it finds no text")
    return Reading(records, messages)


@pytest.mark.parametrize("name", WRITERS)
def test_a_whole_file_gives_its_records_and_no_message(tmp_path, name):
    for seed in SEEDS[:60]:
        records = make_records(rng := random.Random(seed))
        assert read(saved(tmp_path / name, WRITERS[name](records, rng))) == (records, []), seed


@pytest.mark.parametrize("name", WRITERS)
def test_no_row_of_a_damaged_file_goes_missing_without_a_message(tmp_path, name):
    is_table, silent = name.endswith("sv"), 0
    for seed in SEEDS:
        text = WRITERS[name](make_records(rng := random.Random(seed)), rng)
        if is_table and rng.random() < 0.05:
            text = move_header_down(text, rng)
        for damage in rng.choices(ANYWHERE + (IN_TABLES if is_table else IN_JSON), k=rng.randint(1, 3)):
            text = damage(text, rng)
        found = read(saved(tmp_path / name, text.encode(errors="surrogateescape")))
        if found.messages:
            continue
        silent += 1
        marks = [MARK.findall(json.dumps(record)) for record in found.records if isinstance(record, dict)]
        assert max(map(len, marks), default=0) <= 1, f"rows were merged into one record, with seed {seed}"
        rejected = len(found.records) - len(marks)
        assert sum(map(len, marks)) + rejected >= len(MARK.findall(text)), f"a row is gone, with seed {seed}"
    assert silent > len(SEEDS) // 20  # A reader that complained of every file would pass the rest.
