"""The `check` stage: whether files left by earlier runs still hold what was written."""

import uuid
from collections.abc import Mapping

from ..infra import storage
from ..infra.shards import Extent, Facts, Job, Stage, Stored


def check_stage(files: Mapping[str, Stored]) -> Stage:
    """Each file's facts say whether it is `intact`. The keys are new, so no verdict is ever reused."""
    extents = [Extent(uuid.uuid4().hex, uri, 1, file.size, file.checksum) for uri, file in files.items()]
    return Stage("check", extents, _check)


def _check(job: Job) -> list[Facts]:
    def is_intact(extent: Extent) -> bool:
        try:
            return storage.checksum(extent.label, job.progress) == extent.payload
        except FileNotFoundError:
            return False

    return [{"intact": is_intact(span.extent)} for span in job.spans]
