"""`shardwise verify`: check an output folder against its manifest."""

from collections import Counter
from collections.abc import Iterator

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.output import offsets, token_files
from ...infra.output.audit import PLACES_SUFFIX
from ...infra.output.folder import Output
from ...infra.output.manifest import Manifest, published_manifest
from ...infra.sizes import counted, format_size
from .terminal import say


def show_verification(location: str) -> None:
    output = Output(location)
    manifest = published_manifest(output.uri)
    intact = True
    for problem in problems(output, manifest):
        say(problem)
        intact = False
    if not intact and manifest.archived:
        raise ShardwiseError(
            f"{output.uri} does not match its manifest. Some of its sources are gone, so a run may be "
            "unable to rebuild the files named above. Restore them, or add the sources back."
        )
    if not intact:
        raise ShardwiseError(
            f"{output.uri} does not match its manifest. Delete the files named above, "
            "and run the command that made it again to rebuild those that are missing."
            + (" Files in takedowns/ cannot be rebuilt: restore those instead." if manifest.takedowns else "")
        )
    files = manifest.files()
    size = format_size(sum(file.size for file in files))
    kept = counted(manifest.counts.kept, "record")
    say(f"OK: {len(files):,} files ({size}) match the manifest; {kept} kept.")


def problems(output: Output, manifest: Manifest) -> Iterator[str]:
    for entry in manifest.files():
        uri = storage.join(output.uri, entry.path)
        if (file := storage.info(uri)) is None:
            yield f"{entry.path} is missing"
        elif file.size != entry.size:
            yield f"{entry.path} has {file.size:,} bytes instead of {entry.size:,}"
        elif storage.checksum(uri) != entry.checksum:
            yield f"{entry.path} has changed: its checksum differs"
    for path in output.unlisted(manifest.files()):
        yield f"{path} is not in the manifest"
    counts = manifest.counts
    for folder, count in (("data", counts.kept), ("removed", counts.removed), ("rejected", counts.rejected)):
        if (listed := sum(entry.records for entry in getattr(manifest, folder))) != count:
            yield f"manifest.json counts {count:,} records for {folder}/, but its files list {listed:,}"
    contents = [(entry.split, entry.records) for entry in manifest.data]
    suffixes = [PLACES_SUFFIX]
    if manifest.output_format != "parquet":
        suffixes.append(offsets.SUFFIX)
    if manifest.tokenizer:
        suffixes += ["bin", "idx", "mask"] if manifest.tokenizer.mask else ["bin", "idx"]
    for suffix in suffixes:
        if [(entry.split, entry.records) for entry in manifest.beside_data(suffix)] != contents:
            yield f"manifest.json does not list a .{suffix} file that matches each data file"
    if counts.read != counts.kept + counts.removed + counts.rejected:
        yield "manifest.json has counts that do not add up"
    yield from _mask_problems(manifest)
    yield from _split_problems(manifest)


def _mask_problems(manifest: Manifest) -> Iterator[str]:
    if not (manifest.tokenizer and manifest.tokenizer.mask):
        return
    width = token_files.stored(manifest.tokenizer.dtype).itemsize
    masks = {entry.path: entry.size for entry in manifest.beside_data("mask")}
    for ids in manifest.beside_data("bin"):
        path, tokens = f"{ids.path.removesuffix('.bin')}.mask", ids.size // width
        if path not in masks:
            yield f"manifest.json does not list {path}"
        elif masks[path] != tokens:
            yield f"{path} is listed with {masks[path]:,} bytes, but needs one for each of {tokens:,} tokens"


def _split_problems(manifest: Manifest) -> Iterator[str]:
    listed = Counter[str | None]()
    for entry in manifest.data:
        listed[entry.split] += entry.records
        if entry.split not in (manifest.splits or [None]):
            yield f"{entry.path} is in none of the splits that manifest.json counts"
    for split, count in manifest.splits.items():
        if listed[split] != count:
            yield f"manifest.json counts {count:,} records for {split}, but its files list {listed[split]:,}"
