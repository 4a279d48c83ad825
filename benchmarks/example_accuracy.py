"""`exact,fuzzy` on examples and on labelled duplicates: what it wrongly removes, and what it misses."""

import argparse
import copy
import json
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fsspec
import pyarrow.parquet as pq

from shardwise.flows import Recipe
from shardwise.flows.engine.in_process import InProcessExecutor
from shardwise.flows.observer import Observer
from shardwise.flows.pipeline import run_stages
from shardwise.flows.run import open_run

Record = dict[str, Any]
LONG_ANSWER = 100  # A word is added only to answers with at least this many words.


def read(path: str | Path) -> list[Record]:
    with fsspec.open(str(path), "rb", compression="infer") as file:
        return list(map(json.loads, file)) if ".jsonl" in Path(path).suffixes else json.load(file)


def twins(records: list[Record], **fuzzy: Any) -> dict[int, int]:
    """Each removed record's twin. Both count from 0."""
    with tempfile.TemporaryDirectory() as name:
        source, out = Path(name, "in.jsonl"), Path(name, "out")
        source.write_text("".join(json.dumps(record) + "\n" for record in records))
        recipe = Recipe(inputs=[source], output=out, steps={"exact": {}, "fuzzy": fuzzy}, memory="2GB")
        with open_run(recipe, Observer()) as run:
            run_stages(run, InProcessExecutor())
        rows = [row for file in out.glob("removed/*") for row in pq.read_table(file).to_pylist()]
    return {row["record"] - 1: row["twin_record"] - 1 for row in rows}


def strings(record: Record) -> list[tuple[Record, str, bool]]:
    """Where a chat's or an instruction's texts are, and whether each is an answer."""
    if turns := record.get("messages"):
        return [(turn, "content", turn["role"] == "assistant") for turn in turns]
    if turns := record.get("conversations"):
        turns = [*turns, *filter(None, [record.get("chosen")])]
        return [(turn, "value", turn["from"] == "gpt") for turn in turns if turn["from"] in ("human", "gpt")]
    return [(record, "instruction", False), (record, "response", True)]


def rewritten(record: Record, edit: Callable[[str], str]) -> Record:
    record = copy.deepcopy(record)
    for holder, key, _ in strings(record):
        holder[key] = edit(holder[key])
    return record


def with_a_word_added(record: Record, rng: random.Random) -> Record | None:
    record = copy.deepcopy(record)
    answers = [(holder, key) for holder, key, is_answer in strings(record) if is_answer]
    if sum(len(holder[key].split()) for holder, key in answers) < LONG_ANSWER:
        return None
    holder, key = rng.choice(answers)
    words = holder[key].split(" ")
    words.insert(rng.randrange(len(words) + 1), "indeed")
    holder[key] = " ".join(words)
    return record


def planted(records: list[Record]) -> dict[str, tuple[int, int]]:
    """For each kind of near copy, how many were removed and how many were planted after their originals."""
    rng = random.Random(0)
    kinds: dict[str, Callable[[Record], Record | None]] = {
        "letter case": lambda record: rewritten(record, str.upper),
        "spacing": lambda record: rewritten(record, lambda text: text.replace(" ", "  ") + "\n"),
        "a word added": lambda record: with_a_word_added(record, rng),
    }
    results = {}
    for kind, change in kinds.items():
        copies = list(filter(None, map(change, records)))
        results[kind] = sum(record >= len(records) for record in twins(records + copies)), len(copies)
    return results


def precision_and_recall(records: list[Record], **fuzzy: Any) -> tuple[float, float]:
    """A removal is right if its twin has the same `cluster`. All but one of each cluster should go."""
    found = twins([{"text": record["text"]} for record in records], **fuzzy)
    right = sum(records[record]["cluster"] == records[twin]["cluster"] for record, twin in found.items())
    return right / len(found), right / (len(records) - len({record["cluster"] for record in records}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--distinct", nargs="*", default=[], help="files of examples, to count removals in")
    parser.add_argument("--plant", nargs="*", default=[], help="files of chats, to plant near copies of")
    parser.add_argument("--labelled", nargs="*", default=[], help="files with `text` and `cluster`")
    arguments = parser.parse_args()

    for path in arguments.distinct:
        records = read(path)
        print(f"{Path(path).name}: {len(twins(records)):,} of {len(records):,} removed")
    removed, total = Counter[str](), Counter[str]()
    for path in arguments.plant:
        for kind, (some, count) in planted(read(path)).items():
            removed[kind] += some
            total[kind] += count
    for kind, count in total.items():
        print(f"{kind}: {removed[kind]:,} of {count:,} planted copies removed")
    for path in arguments.labelled:
        for threshold in 0.8, 0.5:
            precision, recall = precision_and_recall(read(path), threshold=threshold)
            print(f"{Path(path).name} at {threshold}: precision {precision:.1%}, recall {recall:.1%}")


if __name__ == "__main__":
    main()
