from dataclasses import dataclass

import pytest

from shardwise.infra.output.folder import Output
from shardwise.infra.shards import cache_key


def test_a_cache_key_depends_on_data_alone():
    assert cache_key({"a": 1, "b": (2.5, None)}) == cache_key({"b": [2.5, None], "a": 1})
    assert len({cache_key(value) for value in (1, "1", 1.0, True, [1], "\ud800")}) == 6


def test_an_object_whose_name_could_change_is_refused_as_a_cache_key():
    @dataclass
    class Options:
        threshold: float = 0.8

    with pytest.raises(TypeError):
        cache_key(Options())


def test_the_work_folder_of_an_output_keeps_the_name_that_users_have():
    assert Output("/data/out", "/scratch").work == "/scratch/shardwise-bfcc9ad98e6d9cd9"
