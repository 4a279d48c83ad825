"""Calls that only keep a run's page in the Prefect UI up to date."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable

_LAST_WAIT = 10  # The seconds that a run which has ended waits for its page.

logger = logging.getLogger(__name__)


class UiUpdates:
    """Makes each call in a thread of its own, so that it can neither fail a run nor delay its work.

    Prefect's client retries for many seconds when its server is busy or limits the rate.
    """

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []

    def send(self, update: Callable[[], object], after: threading.Thread | None = None) -> threading.Thread:
        def run() -> None:
            if after:
                after.join()
            try:
                update()
            except Exception as error:
                logger.info("Could not update the run's page: %s", error)

        # The context tells Prefect which flow run this is.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return thread

    def close(self) -> None:
        deadline = time.monotonic() + _LAST_WAIT
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
