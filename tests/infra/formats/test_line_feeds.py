import random

import pytest

from shardwise.infra.formats.line_feeds import line_feeds


@pytest.mark.parametrize("seed", range(12))
def test_long_and_short_lines_in_any_order_are_all_found(seed):
    rng = random.Random(seed)
    longest = [rng.choice([1, 80, 5000]) for _ in range(3)]
    data = b"\n".join(b"x" * rng.randrange(most) for most in longest for _ in range(rng.randrange(500)))
    for size in 0, rng.randrange(len(data)), len(data):
        assert line_feeds(data, size).tolist() == [n for n, byte in enumerate(data[:size]) if byte == 10]
