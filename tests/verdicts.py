"""A record step on bare texts."""

from shardwise.tasks.records.record import Record
from shardwise.tasks.records.texts import Text, TextFields
from shardwise.tasks.step import BatchContext


def verdicts(step, texts):
    """For each text, its Removal, its new text, or None if the step left it alone."""
    records = [Record({"text": text}, TextFields(("text",)), Text(text, text)) for text in texts]
    step.load()
    step.apply(records, BatchContext())
    return [record.outcome or (record.text if record.revisions else None) for record in records]
