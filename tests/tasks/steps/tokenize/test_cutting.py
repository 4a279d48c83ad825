import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import vocabularies
from corpora import SHARED
from vocabularies import from_hub, prose

from shardwise.infra.formats.streams import zstd
from shardwise.tasks.steps.tokenize import cutting
from shardwise.tasks.steps.tokenize.adapter import Adapter

FAMILIES = ["byte_level", "unigram", "unsplit", "word_piece"]


@pytest.fixture(autouse=True)
def cut_often(monkeypatch):
    monkeypatch.setattr(cutting, "PIECE", 700)
    monkeypatch.setattr(cutting, "LONGEST", 1400)


def in_pieces(text, encode):
    pieces, forced = zip(*cutting.encode_in_pieces(text, encode), strict=True)
    assert len(pieces) >= len(text) // cutting.LONGEST
    return np.concatenate(pieces).tolist(), sum(forced)


def local(family):
    return Adapter(json.dumps(getattr(vocabularies, family)())).encode


@pytest.mark.parametrize("family", FAMILIES)
def test_pieces_give_the_ids_of_the_whole_text(family):
    encode = local(family)
    for seed in range(4):
        spaced = prose(seed, 150)
        for text in (spaced, "".join(spaced.split())):
            assert in_pieces(text, encode) == (encode(text).tolist(), 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_long_runs_give_the_same_ids_or_a_count_of_forced_cuts(family):
    encode, rng, exact = local(family), random.Random(0), 0
    for _ in range(20):
        runs = [rng.choice(["a", " ", "\n", "1", "山", "a ", "e\u0301"]) for _ in range(4)]
        text = "".join(prose(rng.random(), 1) + run * rng.randrange(1500) for run in runs)
        ids, forced = in_pieces(text, encode)
        assert forced or ids == encode(text).tolist()
        exact += not forced
    assert exact >= 15


def test_where_no_cut_is_safe_it_is_forced_and_counted_and_no_text_is_lost():
    def encode(text):
        return np.array([len(text), *map(ord, text)])  # every character changes the first id

    ids, forced = in_pieces("x" * 5000, encode)
    assert (ids.count(ord("x")), forced) == (5000, 3)


def test_no_more_than_a_piece_and_its_context_is_ever_encoded():
    encode, longest = local("byte_level"), []
    in_pieces("a" * 9001 + prose(0, 50), lambda text: longest.append(len(text)) or encode(text))
    assert max(longest) <= cutting.LONGEST + cutting.CONTEXT


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-multilingual-cased"]
)
def test_published_tokenizers_give_the_same_ids_in_pieces(name):
    encode = Adapter(Path(from_hub(name)).read_text()).encode
    texts = [prose(1, 300), "".join(prose(2, 100).split()), f"a {'_' * 1203} {prose(3, 40)}"]
    if (docs := SHARED / "data/docs.jsonl.zst").exists():
        with zstd.open(docs) as lines:
            texts += [json.loads(line)["text"][:5000] for line in itertools.islice(lines, 30)]
    for text in texts:
        assert in_pieces(text, encode) == (encode(text).tolist(), 0)
