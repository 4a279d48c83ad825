"""A clock for timeouts, which stands still while the run is suspended."""

import time

# Whatever waits on this clock looks at it several times a second. A longer gap means that the process was
# stopped, by Ctrl-Z or a batch system, or was too busy to notice progress. Neither is a worker's fault.
_LONGEST_STEP = 0.5


class AwakeClock:
    def __init__(self) -> None:
        self._last_look = time.monotonic()
        self._seconds = 1.0  # It starts above 0, so that no time is mistaken for None in an `if`.

    def now(self) -> float:
        before, self._last_look = self._last_look, time.monotonic()
        self._seconds += min(self._last_look - before, _LONGEST_STEP)
        return self._seconds
