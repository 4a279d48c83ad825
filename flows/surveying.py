"""Telling sources what a run's steps will read of them, before the survey and after it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..infra.packed import Mapped
from ..tasks.read.sources import Source
from ..tasks.step import Step, converter, raw_input


def as_steps_read(
    sources: Sequence[Source], steps: Sequence[Step], sampled_formats: Mapping[str, str]
) -> Sequence[Source]:
    """Tell the sources if a step reads raw input such as HTML, or converts examples."""
    if raw := raw_input(steps):
        return Mapped(lambda s: s.with_raw_input(raw, sampled_formats.get(s.uri, s.format.name)), sources)
    if converter(steps):
        return Mapped(lambda source: replace(source, wants_examples=True), sources)
    return sources


def with_converted_fields(source: Source, steps: Sequence[Step]) -> Source:
    """Note the fields into which a converting step, if there is one, moves the source's text."""
    step = converter(steps)
    if step is None or source.archived:
        return source
    return replace(source, converted=step.converted_fields(source.fields))
