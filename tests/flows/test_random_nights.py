"""Random nights, after each of which the output and its figures must equal those of a simple model.

An event is a function that does something to both the project and the model. To try another kind, add it to
`EVENTS`, and have `Model.published` take account of what it notes.
"""

import random
from collections import Counter
from dataclasses import dataclass, field

from places import Project, figures

from shardwise.infra import storage


@dataclass
class Model:
    sources: dict[str, list[dict]] = field(default_factory=dict)  # In the order first seen.
    least: int = 0  # Records with a lower score are removed.
    deduplicates: bool = True
    storing: dict = field(default_factory=dict)  # Settings that must not change any record.
    rewritten: set[str] = field(default_factory=set)  # The sources that changed since the last run.
    taken_down: set[str] = field(default_factory=set)  # Texts.
    in_output: list[tuple] = field(default_factory=list)  # What was last `published`, less any takedowns.
    archived: set[str] = field(default_factory=set)  # The sources whose records are those `in_output`.
    known: set[str] = field(default_factory=set)  # The sources that the last run had.
    forgets: bool = False  # Whether the next run drops all the sources that are gone.
    made: int = 0  # How many files and folders have been named.

    def settings(self):
        steps = {"where": {"condition": f"score >= {self.least}"}} | (
            {"exact": {}} if self.deduplicates else {}
        )
        return {
            "steps": steps,
            "forget_missing": self.forgets,
            "keep_missing": not self.forgets,
            **self.storing,
        }

    def published(self):
        """Each record after the name of its source and its line there."""
        kept, texts = [], set()
        for name, records in self.sources.items():
            if name in self.archived:
                kept += (frozen := [item for item in self.in_output if item[0] == name])
                texts.update(record["text"] for *_, record in frozen)
                continue
            for line, record in enumerate(records):
                is_out = record["text"] in self.taken_down or (self.deduplicates and record["text"] in texts)
                if record["score"] >= self.least and not is_out:
                    kept.append((name, line, record))
                    texts.add(record["text"])
        return kept

    def present(self):
        return [name for name in self.sources if name not in self.archived]

    def start_a_run(self):
        """The archived sources go before the first known one that has changed."""
        if self.forgets:
            self.sources, self.archived = {name: self.sources[name] for name in self.present()}, set()
        names = list(self.sources)
        changed = self.rewritten.intersection(names, self.known)
        for name in names[min(map(names.index, changed), default=len(names)) :]:
            if name not in self.archived:
                self.sources[name] = self.sources.pop(name)

    def new_name(self):
        self.made += 1
        return f"{self.made:03d}"


def differences(before, after, rewritten):
    """The records added, dropped and changed, by source."""

    def counted(published, with_content):
        def identity(name, line, record):
            return record.get("id", repr(record)) if name in rewritten else line

        return Counter((item[0], identity(*item), with_content and repr(item[2])) for item in published)

    def surplus(these, those, with_content=False):
        left = counted(these, with_content) - counted(those, with_content)
        return Counter(name for name, *_ in left.elements())

    added, dropped = surplus(after, before), surplus(before, after)
    changed = surplus(after, before, with_content=True) - added
    return {name: (added[name], dropped[name], changed[name]) for name in added + dropped + changed}


def some_records(rng):
    """There are so few ids and texts that both repeat."""
    return [
        {"text": f"text {rng.randrange(25)}", "score": rng.randrange(4)}
        | ({"id": f"r{rng.randrange(6)}"} if rng.random() < 0.6 else {})
        for _ in range(rng.randint(1, 8))
    ]


def add_a_file(rng, project, model):
    name = f"{model.new_name()}.jsonl"
    model.sources[name] = some_records(rng)
    project.write(name, model.sources[name])


def change_a_file(rng, project, model):
    model.rewritten.add(name := rng.choice(model.present()))
    model.sources[name] = some_records(rng) + [record for record in model.sources[name] if rng.random() < 0.7]
    project.write(name, model.sources[name])


def remove_a_file(rng, project, model):
    if len(model.present()) > 1:
        del model.sources[name := rng.choice(model.present())]
        storage.remove(project.source(name))
        model.forgets = True


def archive_a_file(rng, project, model):
    if len(model.present()) > 1 and (known := sorted(model.known.intersection(model.present()))):
        model.archived.add(name := rng.choice(known))
        model.rewritten.discard(name)
        storage.remove(project.source(name))


def change_the_steps(rng, project, model):
    model.least, model.deduplicates = rng.randrange(3), rng.random() < 0.7


def change_the_files_that_are_written(rng, project, model):
    formats = ["jsonl", "jsonl.zst", "parquet"]
    model.storing = {"output_format": rng.choice(formats), "shard_size": rng.choice([None, 600])}


def move(rng, project, model):
    project.move(f"{project.root.rpartition('/')[0]}/{model.new_name()}")


def delete_the_state(rng, project, model):
    project.delete_state()


def take_down_a_record(rng, project, model):
    """Its source may have changed, moved or gone since the last run."""
    if model.in_output:
        name, line, record = rng.choice(model.in_output)
        model.taken_down.add(text := record["text"])
        manifest = project.remove(f"{name}:{line + 1}").manifest
        left = [item for item in model.in_output if item[2]["text"] != text]
        assert records_in(project) == [record for *_, record in left]
        assert figures(manifest) == (0, len(model.in_output) - len(left), 0)
        assert project.problems() == []
        model.in_output = left


def records_in(project):
    return [{key: value for key, value in r.items() if value is not None} for r in project.records()]


EVENTS = [
    *[add_a_file, change_a_file] * 2,
    remove_a_file,
    change_the_steps,
    change_the_files_that_are_written,
    move,
    delete_the_state,
    *[take_down_a_record, archive_a_file] * 2,
]


def live_through(nights, root, rng):
    """`nights` has the events that come before each run but the first."""
    project, model = Project(f"{root}/start"), Model()
    for events in [[add_a_file], *nights]:
        for event in events:
            event(rng, project, model)
        model.start_a_run()
        manifest, after = project.run(**model.settings()), model.published()
        assert records_in(project) == [record for *_, record in after]

        expected, history = differences(model.in_output, after, model.rewritten), project.history()
        assert figures(manifest) == tuple(map(sum, zip((0, 0, 0), *expected.values(), strict=True)))
        logged = history[-1][1] if history[-1][0].number == manifest.run.number else {}
        assert {name: row[1:] for name, row in logged.items() if any(row[1:])} == expected
        assert sum(entry.added - entry.dropped for entry, _ in history) == len(after)

        assert project.problems() == []
        model.in_output, model.rewritten, model.known, model.forgets = after, set(), set(model.sources), False


def test_on_a_disk(tmp_path):
    rng = random.Random(0)
    events = rng.sample(EVENTS * 2, 2 * len(EVENTS))
    live_through([events[n : n + 2] for n in range(0, len(events), 2)], tmp_path, rng)


def test_on_s3(bucket):
    """Runs are slow there, so its one night has several events."""
    live_through(
        [[add_a_file, archive_a_file, move, take_down_a_record, change_a_file]], bucket, random.Random(1)
    )
