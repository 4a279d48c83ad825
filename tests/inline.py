"""The real stages, loop, cache and state, with tasks run in this process: a whole run takes a moment."""

from shardwise.flows import Recipe
from shardwise.flows.flow import run_stages
from shardwise.flows.observer import Observer
from shardwise.flows.run import open_run
from shardwise.infra.attempts import AttemptResult
from shardwise.infra.errors import ShardwiseError


class InlinePool:
    """`interfere(order)` may return an outcome, such as a Death, to stand in for running that order."""

    def __init__(self, interfere=None, workers=1, peak_memory=None, device="cpu"):
        self.bytes_done = {}
        self.attempts = []
        self._interfere = interfere or (lambda attempt: None)
        self._workers = [f"worker-{n}" for n in range(workers)]
        self._waiting = []
        self._peak_memory = peak_memory
        self._device = device

    def idle_workers(self, prefers_gpu):
        return dict.fromkeys(self._workers[len(self._waiting) :], self._device)

    def submit(self, worker, attempt):
        self.attempts.append(attempt)
        self._waiting.append(attempt)

    def wait(self):
        attempt = self._waiting.pop(0)
        try:
            outcome = self._interfere(attempt) or attempt.run(lambda size: None)
        except ShardwiseError as error:
            outcome = error
        return [AttemptResult(attempt, outcome, self._peak_memory)]

    def ran(self, stage):
        return [attempt for attempt in self.attempts if attempt.name.split()[0] == stage]


def curate(inputs, output, pool=None, observer=None, **settings):
    recipe = Recipe(inputs=inputs, output=output, **{"memory": "2GB", **settings})
    with open_run(recipe, observer or Observer()) as run:
        return run_stages(run, pool or InlinePool())
