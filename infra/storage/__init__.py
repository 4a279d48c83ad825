"""Files on a local disk, on S3 or at another address. They are used as `storage.info` and so on."""

from .addresses import *  # noqa: F403
from .files import *  # noqa: F403
