"""`shardwise verify`: check an output folder against its manifest."""

from collections.abc import Iterator

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.output import offsets
from ...infra.output.audit import PLACES_SUFFIX
from ...infra.output.folder import Output
from ...infra.output.manifest import Manifest, published_manifest
from ...infra.sizes import format_size
from .terminal import say


def show_verification(location: str) -> None:
    output = Output(location)
    manifest = published_manifest(output.uri)
    intact = True
    for problem in problems(output, manifest):
        say(problem)
        intact = False
    if not intact:
        raise ShardwiseError(
            f"{output.uri} does not match its manifest. Delete the files named above, "
            "and run the command that made it again to rebuild those that are missing."
        )
    files = manifest.files()
    size = format_size(sum(file.size for file in files))
    say(f"OK: {len(files):,} files ({size}) match the manifest; {manifest.counts.kept:,} records kept.")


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
    records = [entry.records for entry in manifest.data]
    suffixes = [PLACES_SUFFIX]
    if manifest.output_format != "parquet":
        suffixes.append(offsets.SUFFIX)
    if manifest.tokenizer:
        suffixes += ["bin", "idx"]
    for suffix in suffixes:
        if [entry.records for entry in manifest.beside_data(suffix)] != records:
            yield f"manifest.json does not list a .{suffix} file that matches each data file"
    if counts.read != counts.kept + counts.removed + counts.rejected:
        yield "manifest.json has counts that do not add up"
