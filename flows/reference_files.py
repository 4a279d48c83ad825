"""The files of a run's references, and how each is to be read. No data file is opened for this."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..infra import storage
from ..infra.errors import InputError
from ..infra.formats.options import ReadOptions
from ..infra.key_index import MISSING, KeyIndex
from ..infra.output import manifest as manifests
from ..infra.output.folder import Output
from ..infra.output.manifest import Manifest
from ..infra.packed import Packed
from ..infra.storage.listing import Listed, Listing, Skipped, list_inputs, real_path
from ..tasks.read.published import published_fields
from ..tasks.read.sources import Reference
from ..tasks.records.texts import TextFields
from ..tasks.scan import signature_list
from ..tasks.step import RecordStep, Step, converter, page_formats, wants_examples
from ..tasks.steps import Steps
from .recipe.model import Recipe

IS_REFERENCE = "it is a reference"  # The reason for skipping an input.


@dataclass
class ReferenceFiles:
    """Files that are read alike: the data files of one output, or references that follow each other."""

    files: Packed[storage.FileInfo]
    named: set[str]  # The files that the user named themselves.
    steps: list[RecordStep]  # They make its texts comparable with those of the inputs.
    options: ReadOptions
    wanted_fields: tuple[str, ...]
    fields: TextFields | None = None  # Set where the text's place is known, so that it is not looked for.
    reference: Reference = field(default_factory=Reference)
    warnings: Sequence[str] = ()


def list_references(recipe: Recipe, steps: Sequence[Step], output: Output, most: int) -> list[ReferenceFiles]:
    if recipe.references and not any(step.finds_duplicates for step in steps):
        *others, last = (step.name for step in Steps.classes() if step.finds_duplicates)
        raise InputError(
            f"References have no effect without one of the steps {', '.join(others)} and {last}."
        )
    try:
        groups = list(_groups(recipe, _editing(steps), output, most))
    except InputError as error:
        raise InputError(f"references: {error}") from None
    for n, group in enumerate(groups[1:], 1):
        is_new = ~_are_among(group.files, groups[:n])
        group.files = Packed(itertools.compress(group.files, is_new))
    return groups


def without_references(inputs: Listing, references: Sequence[ReferenceFiles]) -> Listing:
    """Skip the inputs that are also references, as a test set in the folder of the inputs is.

    As an input, such a file would lose every record as a duplicate of itself.
    """
    if not references:
        return inputs
    is_reference = _are_among((listed.info for listed in inputs.files), references)
    if not is_reference.any():
        return inputs
    if is_reference.all():
        raise InputError("Every input is also a reference, so nothing is left to curate.")
    both = itertools.compress(inputs.files, is_reference)
    return Listing(
        Packed(itertools.compress(inputs.files, ~is_reference)),
        Packed(itertools.chain(inputs.skipped, (Skipped(one.info.uri, IS_REFERENCE) for one in both))),
        inputs.warnings,
    )


def _are_among(files: Iterable[storage.FileInfo], groups: Sequence[ReferenceFiles]) -> np.ndarray:
    known = KeyIndex.of(real_path(file.uri) for group in groups for file in group.files)
    return known.find(real_path(file.uri) for file in files) != MISSING


def _groups(recipe: Recipe, steps: list[RecordStep], output: Output, most: int) -> Iterator[ReferenceFiles]:
    def listed(locations: Sequence[str]) -> tuple[Sequence[Listed], list[str]]:
        own, with_pages = [output.uri, output.work], bool(page_formats(steps))
        listing = list_inputs(locations, own, most=most, with_pages=with_pages)
        return listing.files, listing.warnings

    for is_output, locations in itertools.groupby(recipe.references, _is_output):
        if is_output:
            for uri in map(storage.absolute, locations):
                manifest = manifests.published_manifest(uri)
                files = Packed(item.info for item in listed([uri])[0]) if manifest.data else Packed()
                yield _of_output(uri, manifest, files, steps)
        else:
            found, warnings = listed(list(locations))
            # A damaged reference is never skipped, since its duplicates would then be published.
            yield ReferenceFiles(
                Packed(item.info for item in found),
                {item.info.uri for item in found if item.named},
                steps,
                recipe.read.model_copy(update={"skip_damaged": False}),
                tuple(recipe.text_field),
                warnings=warnings,
            )


def _is_output(location: str) -> bool:
    uri = storage.absolute(location)
    return not storage.info(uri) and manifests.is_ours(storage.join(uri, manifests.NAME))


def _of_output(
    uri: str, manifest: Manifest, files: Packed[storage.FileInfo], steps: list[RecordStep]
) -> ReferenceFiles:
    """Describe a reference that is an output. Its recipe says how to read it, and which edits it has had."""
    theirs = Steps.model_validate(manifest.recipe["steps"]).chosen()
    options = {step.name: step.model_dump() for step in theirs}
    missing = [
        step
        for step in steps
        if step.name not in options or not (step.converts or step.model_dump() == options[step.name])
    ]
    limits = {name: manifest.recipe["read"][name] for name in ("max_record_size", "max_depth")}
    group = ReferenceFiles(
        files,
        set(),
        _editing(missing),
        ReadOptions.model_validate(limits),
        tuple(manifest.recipe["text_field"]),
    )
    if (converting := converter(theirs)) and wants_examples(theirs):
        group = replace(group, wanted_fields=(), fields=converting.converted_fields(None))
    elif not group.wanted_fields:
        texts = {source.text for source in manifest.sources if source.text and source.counts.kept}
        group.reference = Reference(is_mixed=len({str(published_fields(t, theirs)) for t in texts}) > 1)
    if not group.steps and _has_signatures(uri, manifest):
        group.reference = replace(group.reference, signatures_in=uri)
    if manifest.cuts:
        group.warnings = [
            f"lines were cut out of texts in the reference {uri}, so uncut copies of those texts may not be "
            "removed. To find them too, give that output's sources as references."
        ]
    return group


def _has_signatures(uri: str, manifest: Manifest) -> bool:
    if not (storage.is_local(uri) or storage.is_s3(uri)):
        return False
    # A data file that someone has edited no longer has the texts that the signatures are of.
    return signature_list.is_usable(other := Output(uri)) and other.has_untouched_data(manifest)


def _editing(steps: Sequence[Step]) -> list[RecordStep]:
    """The record steps that edit, and those before them that add a field which they may read."""
    ours = [step for step in steps if isinstance(step, RecordStep)]
    last = max((n for n, step in enumerate(ours) if step.edits() != "nothing"), default=-1)
    return [step for step in ours[: last + 1] if step.edits() != "nothing" or step.adds()]
