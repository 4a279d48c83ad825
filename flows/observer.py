"""What a run tells whoever is watching."""

import logging

logger = logging.getLogger("shardwise")


class Observer:
    """This one only logs. The command line draws progress bars instead."""

    def note(self, text: str) -> None:
        logger.info("%s", text)

    def warn(self, text: str) -> None:
        logger.warning("%s", text)

    def stage_started(self, name: str, size: int, cached: int) -> None:
        """`size` bytes of work are to be done, beside `cached` bytes that earlier runs did."""
        logger.info("%s: %d bytes to do, %d cached", name, size, cached)

    def advanced(self, done: int) -> None:
        pass

    def stage_finished(self) -> None:
        pass
