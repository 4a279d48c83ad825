"""Files that cannot be cut by bytes, made from a JSONL corpus with `id` and `text`, under one budget."""

import argparse
import json
import multiprocessing
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip
from usage import run_shardwise


def lines(corpus: Path) -> Iterator[bytes]:
    with corpus.open("rb") as file:
        yield from file


def json_array(corpus: Path, target: Path, size: float) -> None:
    with target.open("wb") as file:
        for line in lines(corpus):
            file.write((b"," if file.tell() else b"[") + line.rstrip())
            if file.tell() >= size:
                break
        file.write(b"]")


def gzip(corpus: Path, target: Path, size: float) -> None:
    """`size` is that of the compressed file."""
    with target.open("wb") as raw, igzip.open(raw, "wb", compresslevel=1) as file:
        for line in lines(corpus):
            file.write(line)
            if raw.tell() >= size:
                break


def one_row_group(corpus: Path, target: Path, size: float) -> None:
    """`size` is that of the uncompressed row group, which takes as much memory to write."""
    batches, records, held = [], [], 0
    for line in lines(corpus):
        records.append(json.loads(line))
        if len(records) == 1000:
            batches.append(pa.RecordBatch.from_pylist(records))
            records, held = [], held + batches[-1].nbytes
            if held >= size:
                break
    table = pa.Table.from_batches(batches)
    pq.write_table(table, target, row_group_size=len(table), write_batch_size=64)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="about 7 GB, to fill the gzip file")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    for make, name, size in (
        (json_array, "a.json", 2.2e9),
        (gzip, "b.jsonl.gz", 2e9),
        (one_row_group, "c.parquet", 3e9),
    ):
        with tempfile.TemporaryDirectory(dir=arguments.corpus.parent) as folder:
            source = Path(folder, name)
            maker = multiprocessing.Process(
                target=make, args=(arguments.corpus, source, size * arguments.scale)
            )
            maker.start()
            maker.join()
            if maker.exitcode:  # The run would otherwise be measured on a part of the file.
                raise SystemExit(f"{name} could not be written: its process ended with {maker.exitcode}.")
            usage, manifest = run_shardwise(source, Path(folder, "out"), "--memory", arguments.memory)
            print(f"{make.__name__}, a file of {source.stat().st_size / 1e9:.2f} GB: {usage}")
            print(f"  {manifest['counts']} {manifest['run']}", flush=True)
