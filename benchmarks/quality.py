"""The four sets of quality rules beside datatrove's: speed per CPU second, and agreement.

datatrove needs an environment of its own: pip install datatrove==0.10.1 spacy regex
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from shardwise.infra.output.writers import read_records
from shardwise.tasks.records.record import Record
from shardwise.tasks.records.texts import Text, TextFields
from shardwise.tasks.step import BatchContext
from shardwise.tasks.steps import Quality

TARGET = 50


def ours(texts: list[str], rounds: int) -> tuple[float, list[str | None]]:
    """The mean CPU seconds of a round, and each text as it is kept."""
    step = Quality()
    step.load()
    started = time.process_time()
    for _ in range(rounds):
        records = [Record({"text": text}, TextFields(("text",)), Text(text, text)) for text in texts]
        step.apply(records, BatchContext())
    seconds = (time.process_time() - started) / rounds
    return seconds, [None if record.outcome else record.text for record in records]


def theirs(texts: list[str], python: Path) -> tuple[float, list[str | None]]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(texts, file)
        file.flush()
        command = [python, Path(__file__).with_name("quality_peer.py"), file.name]
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        result = json.loads(subprocess.check_output(command, env=offline))
    return result["seconds"], result["kept"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", help="JSON Lines with a `text` field, compressed or not")
    parser.add_argument("python", type=Path, help="the Python of datatrove's environment")
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=10, help="of ours, which is too quick to time once")
    arguments = parser.parse_args()
    texts = [page["text"] for page in itertools.islice(read_records(arguments.pages), arguments.records)]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    our_time, our_texts = ours(texts, arguments.rounds)
    their_time, their_texts = theirs(texts, arguments.python)
    for name, seconds, kept in ("shardwise", our_time, our_texts), ("datatrove", their_time, their_texts):
        print(f"{name}: {megabytes / seconds:.2f} MB per CPU s, kept {len(kept) - kept.count(None):,}")
    same = sum(a == b for a, b in zip(our_texts, their_texts, strict=True))
    print(f"{len(texts):,} pages, {megabytes:.1f} MB; the same verdict and text for {same / len(texts):.1%}")
    print(
        f"{their_time / our_time:.0f} times the speed; at least {TARGET}: {their_time >= TARGET * our_time}"
    )
