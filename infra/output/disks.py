"""Getting finished files onto the output's disk, and saying which disk is full if they do not fit."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator

from .. import storage
from ..errors import ShardwiseError
from ..sizes import format_size


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def copy_to_disk(origin: str, target: str) -> bool:
    """Make `origin` available as the local `target` too. Returns False if a rename would do as well."""
    if storage.is_local(origin):
        try:
            os.link(origin, target)  # Unlike device numbers, this tells two mounts of one disk apart.
            return True
        except OSError as error:
            if error.errno != errno.EXDEV:
                return False
    with storage.Sink(target, durable=True) as sink:
        sink.writelines(storage.read_blocks(origin))
    return True


@contextlib.contextmanager
def naming_full_disk(output: str, needed: int = 0) -> Iterator[None]:
    """Turn a full disk inside the block into an error that names the output's disk and its free space.

    `needed` is how many bytes the block writes. If it fails, it must leave the published files unchanged.
    """
    try:
        yield
    except OSError as error:
        if not (is_full(error) and storage.is_local(output)):
            raise
        mount = os.path.realpath(output)
        while not os.path.ismount(mount):
            mount = os.path.dirname(mount)
        need = f", and the new files take {format_size(needed)}" if needed else ""
        raise ShardwiseError(
            f"The disk is full: publishing into {output} failed ({error.strerror}). Its disk, mounted at "
            f"{mount}, has {format_size(shutil.disk_usage(mount).free)} free{need}. "
            "What was published before is unchanged. Free some space there, then run again."
        ) from error
