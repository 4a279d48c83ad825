"""The share of each language's records that `quality` keeps, and the rules that remove the others.

The input is JSON Lines, compressed or not. Each language goes through the record steps by itself,
with `language.keep` set to it.
"""

import argparse
from collections import Counter, defaultdict

from shardwise.infra.output.writers import read_records
from shardwise.tasks.records.record import Record, Removal
from shardwise.tasks.records.texts import Text, TextFields
from shardwise.tasks.step import BatchContext, RecordStep
from shardwise.tasks.steps import Steps


def removals(texts: list[str], names: list[str], language: str) -> Counter[str]:
    steps = Steps.model_validate({name: {"keep": [language]} if name == "language" else {} for name in names})
    records = [Record({"text": text}, TextFields(("text",)), Text(text, text)) for text in texts]
    for step in steps.chosen():
        if not isinstance(step, RecordStep):
            raise SystemExit(f"{step.name} is not a record step.")
        step.load()
        step.apply([record for record in records if not record.outcome], BatchContext())
    return Counter(record.outcome.reason for record in records if isinstance(record.outcome, Removal))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", help="with the field `text`")
    parser.add_argument("--by", default="lang", help="the field with the language's code")
    parser.add_argument("--steps", default="quality", help="such as clean,language,quality")
    arguments = parser.parse_args()
    by_language = defaultdict(list)
    for record in read_records(arguments.records):
        by_language[record.get(arguments.by, "all")].append(record["text"])
    for language, texts in sorted(by_language.items()):
        removed = removals(texts, arguments.steps.split(","), language)
        kept = len(texts) - removed.total()
        reasons = ", ".join(f"{reason} {count}" for reason, count in removed.most_common(3))
        print(f"{language:4} {kept:6,} of {len(texts):6,} {kept / len(texts):7.1%}  {reasons}")
