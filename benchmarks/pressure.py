"""Recovery on a JSONL corpus: from a function that is greedy for memory, and from a record that segfaults."""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

from usage import data_checksum, run_shardwise

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--records", type=int, default=2000)
    parser.add_argument(
        "--longest", type=int, default=100_000, help="bytes; a longer line could not fit alone"
    )
    arguments = parser.parse_args()
    with arguments.corpus.open("rb") as corpus, tempfile.TemporaryDirectory() as name:
        lines = list(
            itertools.islice((line for line in corpus if len(line) <= arguments.longest), arguments.records)
        )
        folder, poison = Path(name), len(lines) * 5 // 8
        (folder / "calm.jsonl").write_bytes(b"".join(lines))
        lines.insert(poison, json.dumps({"id": "poison", "text": "!segfault"}).encode() + b"\n")
        (folder / "poisoned.jsonl").write_bytes(b"".join(lines))
        for run, source, function in (
            ("calm", "calm", "obedient"),
            ("greedy", "calm", "greedy"),
            ("segfault", "poisoned", "obedient"),
        ):
            flags = ["--memory", arguments.memory, "--set", f"custom.function=hazards:{function}"]
            usage, manifest = run_shardwise(folder / f"{source}.jsonl", folder / run, *flags)
            same = data_checksum(folder / run) == data_checksum(folder / "calm")
            print(
                f"{run}: {usage}; {manifest['counts']}; {manifest['run']}; the calm output: {same}",
                flush=True,
            )
