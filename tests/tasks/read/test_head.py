"""The places of a stream that the survey looks at."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from shardwise.infra.storage import no_progress
from shardwise.tasks.read.head import spaced_lines


@pytest.mark.parametrize("count", [1, 30, 999, 5000])
def test_places_are_few_hold_whole_lines_and_leave_no_wide_gap(count):
    rng = random.Random(count)
    lines = [b"%d %s\n" % (n, b"x" * rng.randrange(40)) for n in range(count)]
    data = b"".join(lines)
    source = SimpleNamespace(lines=lambda progress: (data[at : at + 333] for at in range(0, len(data), 333)))
    places = spaced_lines(source, 100, 1000, no_progress)
    found = b"".join(places).splitlines(keepends=True)
    numbers = [int(line.split()[0]) for line in found]
    assert len(places) <= 10
    assert found == [lines[n] for n in sorted(set(numbers))]
    assert (numbers[0], numbers[-1]) == (0, count - 1)
    assert np.diff(numbers).max(initial=0) <= count / 4
