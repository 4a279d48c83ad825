"""Files on a local disk or on S3. The functions of `files` are used as `storage.info` and so on."""

from .files import *  # noqa: F403
