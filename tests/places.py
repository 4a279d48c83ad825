"""A project folder on a disk or on S3, with its inputs in `raw` and its output in `out`."""

import json
import shutil

import inline
import pyarrow.parquet as pq

from shardwise.flows.cli.verify import problems
from shardwise.flows.observer import Observer
from shardwise.flows.takedown.removal import take_down
from shardwise.infra import storage
from shardwise.infra.output import run_log
from shardwise.infra.output.folder import Output
from shardwise.infra.output.manifest import published_manifest
from shardwise.infra.output.writers import read_records
from shardwise.infra.storage import s3


class Project:
    def __init__(self, root):
        self.root = str(root)

    @property
    def out(self):
        return f"{self.root}/out"

    def source(self, name):
        return f"{self.root}/raw/{name}"

    def write(self, name, records):
        """A text stands for a record that has it as its id too."""
        records = [r if isinstance(r, dict) else {"id": r, "text": r} for r in records]
        storage.write_bytes(self.source(name), "".join(json.dumps(r) + "\n" for r in records).encode())

    def run(self, pool=None, observer=None, **settings):
        return inline.curate([f"{self.root}/raw"], self.out, pool, observer, **{"steps": "exact", **settings})

    def remove(self, *names, observer=None):
        return take_down(self.out, names, Observer() if observer is None else observer)

    def move(self, root):
        if storage.is_local(self.root):
            shutil.move(self.root, root)
        else:
            self.copy(root)
            storage.remove_folder(self.root)
        self.root = str(root)

    def copy(self, root):
        """Local files keep their times."""
        if storage.is_local(self.root):
            shutil.copytree(self.root, root)
        else:
            for uri, _ in list(s3.connect().objects_under(self.root)):
                s3.connect().copy_object(uri, root + uri.removeprefix(self.root))
        return Project(root)

    def delete_state(self):
        storage.remove_folder(f"{self.out}/.shardwise")
        storage.remove_folder(Output(self.out).local)

    def records(self):
        files = published_manifest(self.out).data
        return [record for file in files for record in read_records(f"{self.out}/{file.path}")]

    def ids(self):
        ids = []
        for file in published_manifest(self.out).beside_data("places.parquet"):
            with storage.open_read(f"{self.out}/{file.path}") as opened:
                ids += pq.ParquetFile(opened).read(use_threads=False)["id"].to_pylist()
        return ids

    def history(self):
        """Each entry, with the state and the three counts of each of its sources by file name."""
        entries = (run_log.read_entry(self.out, file) for file in published_manifest(self.out).history)
        return [
            (entry, {storage.name_of(s.uri): (s.state, s.added, s.dropped, s.changed) for s in sources})
            for entry, sources in entries
        ]

    def problems(self):
        return list(problems(Output(self.out), published_manifest(self.out)))


def figures(manifest):
    return manifest.run.added, manifest.run.dropped, manifest.run.changed
