import gzip

import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from buckets import placeless
from corpora import mixed_texts, write_jsonl


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """Files of each kind by name, and the output that they give when they are local."""
    texts, folder = mixed_texts(120), tmp_path_factory.mktemp("sample") / "in"
    write_jsonl(folder / "a.jsonl", [*texts[:40], {"other": 1}])
    packed = write_jsonl(folder / "deep/b.jsonl.gz", [{"text": text} for text in texts[40:80]])
    packed.write_bytes(gzip.compress(packed.read_bytes()))
    pq.write_table(pa.table({"text": texts[80:]}), folder / "deep/c.parquet", row_group_size=10)
    (folder / "empty.jsonl").touch()
    (folder / "README.md").write_text("About these files")
    inline.curate([folder], folder.with_name("out"))
    files = {f"in/{file.relative_to(folder)}": file.read_bytes() for file in folder.rglob("*.*")}
    return files, placeless(folder.with_name("out"), folder)
