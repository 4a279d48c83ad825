import gzip
import json
import random
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwise.tasks.kernels.text.words import word_hashes
from shardwise.tasks.records.encoded import pack
from shardwise.tasks.steps import Decontaminate
from shardwise.tasks.steps.decontaminate.sizing import count_words


def chinese(items):
    rng = random.Random(0)
    return ["".join(chr(rng.randrange(0x4E00, 0x5E00)) for _ in range(200)) for _ in range(items)]


def test_words_are_counted_as_the_index_counts_them():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices("ab1 ,\n潮水はกяé", k=rng.randrange(40)))
        assert count_words(text) == len(word_hashes(*pack([text]))[0])


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet"])
def test_a_chinese_benchmark_gets_the_memory_that_its_index_takes(tmp_path, name):
    questions, file, read = chinese(1000), tmp_path / name, {}
    lines = "".join(json.dumps({"question": text}, ensure_ascii=False) + "\n" for text in questions).encode()
    if name == "a.parquet":
        pq.write_table(pa.table({"question": questions}), file, row_group_size=400)
    elif name == "a.csv":
        read = {"encoding": "gbk"}
        file.write_text("\n".join(["id,question", *(f"1,{text}" for text in questions)]), "gbk")
    else:
        file.write_bytes(gzip.compress(lines) if name.endswith(".gz") else lines)
    step = Decontaminate(against=file, read=read)
    need = step.needs().memory
    step.model_copy(update={"boilerplate_items": 6}).load()  # This loads the kernels.

    tracemalloc.start()
    try:
        assert step.load()["items"] == 1000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < need < 2 * peak
