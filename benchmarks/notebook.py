"""`curate_table` from a cold interpreter, on the first records of a JSON Lines file.

Each measurement is a new process. Its CPU time starts once the table is in memory, and includes importing
Shardwise. With --model, `exact,semantic` runs beside semhash, which has an environment of its own.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FUZZY, SEMANTIC = (0.8, 0.7, 0.9), (0.9, 0.95, 0.8)


def work(file: str, kind: str, model: str) -> None:
    data = json.loads(Path(file).read_bytes())
    if kind == "pandas":
        import pandas as pd

        data = pd.DataFrame({"text": data})
    marks, kept, result = [time.process_time()], [], None

    from shardwise.flows import curate_table

    for threshold in SEMANTIC if model else FUZZY:
        options = {"threshold": threshold}
        steps = {"exact": {}, **({"semantic": options | {"model": model}} if model else {"fuzzy": options})}
        result = result.with_steps(steps) if result else curate_table(data, steps)
        kept.append(result.counts.kept)
        marks.append(time.process_time())
    assert not {"prefect", "dask", "distributed"} & sys.modules.keys()
    print(json.dumps({"marks": marks, "kept": kept}))


def report(name: str, command: list[object], rounds: int) -> None:
    runs = [json.loads(subprocess.check_output(list(map(str, command)))) for _ in range(rounds)]
    first = [run["marks"][1] - run["marks"][0] for run in runs]
    later = [b - a for run in runs for a, b in itertools.pairwise(run["marks"][1:])]
    print(
        f"{name}: {statistics.median(first):.2f} CPU s ({min(first):.2f} to {max(first):.2f}); another "
        f"threshold {statistics.median(later):.2f} (at most {max(later):.2f}); kept {runs[0]['kept']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--field", default="text")
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--model", default="", help="a sentence-transformers model")
    arguments = parser.parse_args()
    with arguments.corpus.open("rb") as lines:
        texts = [json.loads(line)[arguments.field] for line in itertools.islice(lines, arguments.records)]
    print(f"{len(texts):,} texts, {sum(len(text.encode()) for text in texts) / 1e6:.1f} MB")

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "texts.json")).write_text(json.dumps(texts))
        ours, rounds = [sys.executable, __file__, "--work", file], arguments.rounds
        subprocess.run([*ours, "list", ""], check=True, capture_output=True)  # It compiles the kernels.
        if model := arguments.model:
            from compare import HERE, install

            print(f"thresholds {SEMANTIC}")
            report("Shardwise", [*ours, "list", model], rounds)
            report(
                "semhash", [install("semhash"), HERE / "peers/job_semhash.py", file, model, *SEMANTIC], rounds
            )
        else:
            print(f"thresholds {FUZZY}")
            for kind in "list", "pandas":
                report(kind, [*ours, kind, ""], rounds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        work(*sys.argv[2:])
    else:
        main()
