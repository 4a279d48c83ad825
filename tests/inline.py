"""The real stages, loop, cache and state on the in-process executor, so that a whole run takes a moment."""

from dataclasses import replace

from shardwise.flows import Recipe
from shardwise.flows.engine.in_process import InProcessExecutor
from shardwise.flows.observer import Observer
from shardwise.flows.pipeline import run_stages
from shardwise.flows.run import open_run
from shardwise.infra.attempts import AttemptResult


class InlinePool(InProcessExecutor):
    """Records its attempts. `interfere(attempt)` may return an outcome, such as a Death, to use instead."""

    def __init__(self, interfere=None, workers=1, peak_memory=None, device="cpu"):
        super().__init__()
        self.attempts = []
        self._interfere = interfere or (lambda attempt: None)
        self._workers = [f"worker-{n}" for n in range(workers)]
        self._peak_memory = peak_memory
        self._device = device

    def idle_workers(self, prefers_gpu):
        return dict.fromkeys(self._workers[len(self._waiting) :], self._device)

    def submit(self, worker, attempt):
        self.attempts.append(attempt)
        super().submit(worker, attempt)

    def wait(self):
        if outcome := self._interfere(self._waiting[0]):
            return [AttemptResult(self._waiting.pop(0), outcome, self._peak_memory)]
        return [replace(result, peak_memory=self._peak_memory) for result in super().wait()]

    def ran(self, stage):
        return [attempt for attempt in self.attempts if attempt.name.split()[0] == stage]


def curate(inputs, output, pool=None, observer=None, **settings):
    recipe = Recipe(inputs=inputs, output=output, **{"memory": "2GB", **settings})
    with open_run(recipe, Observer() if observer is None else observer) as run:
        return run_stages(run, pool or InProcessExecutor())
