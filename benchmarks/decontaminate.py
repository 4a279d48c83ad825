"""Which records `decontaminate` removes from data sets that should hold no benchmark items.

    python benchmarks/decontaminate.py --against gsm8k.jsonl --field question web.jsonl chats.json

It prints how many records each file loses, and the first of them with the item that was found.
"""

import argparse
import time

from shardwise.infra.formats.detect import detect
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.storage.listing import list_inputs
from shardwise.tasks.read.sample import peek
from shardwise.tasks.read.sources import Source
from shardwise.tasks.records.record import Record
from shardwise.tasks.records.texts import Text, find_fields
from shardwise.tasks.step import BatchContext
from shardwise.tasks.steps import Decontaminate


def read(source: Source) -> list[Record]:
    with peek(source) as opened:
        batches = opened.reader.read(0, opened.reader.extent()[0], 1 << 20)
        rows = [row for batch in batches for row in batch.records if isinstance(row, dict)]
    fields = find_fields(source.uri, rows[:1000], ())
    return [Record(row, fields, text) for row in rows if isinstance(text := fields.extract(row), Text)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--against", required=True)
    parser.add_argument("--field", action="append", default=[])
    parser.add_argument("--show", type=int, default=3, help="How many removed records of each file to print.")
    arguments = parser.parse_args()

    step, options = Decontaminate(against=arguments.against, field=arguments.field), ReadOptions()
    print(step.load())
    for listed in list_inputs(arguments.inputs, exclude=[]).files:
        records = read(Source(listed.info, detect(listed.info, options), options))
        started = time.process_time()
        step.apply(records, BatchContext())
        removed = [record for record in records if record.outcome]
        seconds = time.process_time() - started
        print(f"{listed.info.uri}: {len(removed):,} of {len(records):,} removed, in {seconds:.2f} s")
        for record in removed[: arguments.show]:
            print(f"  {record.outcome.detail}: {record.text[:300]!r}")


if __name__ == "__main__":
    main()
