"""A corpus step that breaks its contract must fail, rather than have its decisions lost."""

import numpy as np
import pytest

from shardwise.infra.shards import Job
from shardwise.tasks.records.record import Record, Removal
from shardwise.tasks.records.texts import Text, TextFields
from shardwise.tasks.scan.decisions import DecisionWriter


@pytest.fixture
def writer(tmp_path):
    with DecisionWriter(Job([], 1, str(tmp_path)), np.array([0, 10]), np.array([1]), ["rank"]) as opened:
        yield opened


def record(index, **added):
    made = Record({"text": "a"}, TextFields(("text",)), Text("a", "a"), index)
    for name, value in added.items():
        made.add(name, value)
    return made


@pytest.mark.parametrize("index", [2, 3])
@pytest.mark.parametrize("decide", [DecisionWriter.remove, DecisionWriter.save])
def test_decisions_must_come_in_input_order(writer, decide, index):
    writer.save(record(3, rank=1))
    with pytest.raises(AssertionError, match="input order"):
        decide(writer, record(index, rank=1))


def test_an_added_field_must_be_declared(writer):
    with pytest.raises(AssertionError, match="'other'"):
        writer.save(record(0, rank=1, other=2))


def test_a_removal_cannot_be_saved_as_an_edit(writer):
    (removed := record(0)).remove(Removal("no"))
    with pytest.raises(AssertionError, match=r"DecisionWriter\.remove"):
        writer.save(removed)
