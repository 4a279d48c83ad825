"""Our kernels for the language model, against the fastText library."""

import random

import fasttext
import pytest
from alphabets import SCRIPTS
from classifiers import LID

from shardwise.infra.errors import ShardwiseError
from shardwise.tasks.steps.language import model
from shardwise.tasks.steps.language.detector import Detector

ODD = ["</s>", "<", ">", "__label__en", "__label__", "x__label__", "\0", "\t\v\f\r\n", "\xa0", "a" * 300]


@pytest.fixture(scope="module")
def library():
    return fasttext.load_model(LID)


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_probabilities_are_the_librarys(script, library):
    rng, detector = random.Random(script), model._detector()
    common = ["the", "der", "und", "de", "la", "и", "в", "の", "是", "The", "is", "of"]
    for _ in range(60):
        words = [
            rng.choice(ODD if roll < 0.03 else common)
            if roll < 0.4
            else "".join(rng.choices(SCRIPTS[script], k=size))
            for roll, size in ((rng.random(), rng.randrange(9)) for _ in range(rng.choice([0, 1, 5, 80])))
        ]
        text = " ".join(words).encode(errors="replace")
        labels, probabilities = library.predict(text.decode().replace("\n", " "), 3)
        found = detector.detect(text, 3)
        assert list(found) == [label.removeprefix("__label__") for label in labels], text
        # They are equal on x86. Elsewhere the library may fuse its multiplications and additions.
        assert list(found.values()) == pytest.approx([min(p, 1) for p in probabilities], rel=1e-4)


def test_another_model_is_refused():
    content = bytearray(model._model())
    content[8] += 1  # This is the width of its vectors.
    with pytest.raises(ShardwiseError, match="another language model"):
        Detector(bytes(content))
