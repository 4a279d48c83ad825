"""The step with tiny transformers. The batches of a GPU are run on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from classifiers import save_transformer, text
from corpora import kept, write_jsonl
from inline import InlinePool, curate
from safetensors.torch import load_file, save_file

from shardwise.infra.errors import InputError, ShardwiseError
from shardwise.tasks.models import batches
from shardwise.tasks.step import check_gpu
from shardwise.tasks.steps import Classify
from shardwise.tasks.steps.classify import scoring, transformer_scorer
from shardwise.tasks.steps.classify.transformer_files import read_transformer
from shardwise.tasks.steps.classify.transformer_scorer import TransformerScorer

TEXTS = [*(text(n, 1 + n % 9 * 5) for n in range(27)), text(0, 5000), " " * 9000 + text(1, 50)]
NAMED = {"id2label": {0: "bad", 1: "fair", 2: "good"}}


@pytest.fixture(autouse=True)
def one_thread():
    """As on a worker."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_transformer(tmp_path_factory.mktemp("classifier"), **NAMED)


@pytest.fixture
def gpu(monkeypatch):
    """A device whose memory allows batches of 2,048 tokens. The result lists the shape of each batch."""
    shapes, load = [], transformer_scorer._load

    def load_on_cpu(model, device):
        tokenizer, loaded = load(model, "cpu")
        if device == "cuda":
            note = lambda module, arguments, inputs: shapes.append(inputs["input_ids"].shape)  # noqa: E731
            loaded.register_forward_pre_hook(note, with_kwargs=True)
        return tokenizer, loaded

    monkeypatch.setattr(transformer_scorer, "_load", load_on_cpu)
    monkeypatch.setattr(batches, "free_memory", lambda device: 0)
    monkeypatch.setattr(scoring, "_loaded", {})
    return shapes


def score(scorer, texts, share=1):
    return scorer.score(texts, share, lambda size: None).scores


def run(tmp_path, model, texts=("w1",), out="out", pool=None, label="good", **settings):
    steps = {"classify": {"model": model, "label": label}}
    if not (source := tmp_path / "in.jsonl").exists():  # Writing it again would empty the cache.
        write_jsonl(source, texts)
    curate(source, tmp_path / out, pool, steps=steps, **settings)
    return [record["score"] for record in kept(tmp_path / out)]


@pytest.mark.parametrize(
    ("settings", "label", "function"),
    [
        (NAMED, "fair", None),
        (NAMED | {"problem_type": "multi_label_classification"}, "good", None),
        (NAMED | {"problem_type": "regression"}, "good", "none"),
        ({"num_labels": 1}, None, "none"),
        ({"kind": "roberta"}, "LABEL_1", None),
        ({"kind": "gpt2"}, "LABEL_0", None),
    ],
    ids=["softmax", "multi-label", "regressions", "regression", "roberta", "decoder"],
)
def test_scores_are_the_pipelines_in_any_batch(tmp_path, gpu, settings, label, function):
    folder = save_transformer(tmp_path, **settings)
    pipeline = transformers.pipeline("text-classification", folder, device="cpu")
    found = pipeline(TEXTS, top_k=None, truncation=True, max_length=32, function_to_apply=function)
    expected = [next(one["score"] for one in row if label in (one["label"], None)) for row in found]
    assert np.std(expected) > 0.01
    for device, share in ("cpu", 1), ("cuda", 1), ("cuda", 0.03):
        scorer = TransformerScorer(read_transformer(folder, label), device)
        np.testing.assert_allclose(score(scorer, TEXTS, share), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("outputs", [1, 3])
def test_on_a_cpu_not_a_bit_depends_on_the_other_texts(tmp_path, outputs):
    scorer = TransformerScorer(
        read_transformer(save_transformer(tmp_path, num_labels=outputs), "LABEL_0"), "cpu"
    )
    texts = [text(n, 3 + n % 6 * 2) for n in range(80)]
    assert score(scorer, texts).tolist() == [score(scorer, [one], 0.1)[0] for one in texts]


def test_a_gpu_that_runs_out_of_memory_gets_smaller_batches(tmp_path, model, gpu, monkeypatch):
    texts, forward = [text(n, 10 + n % 20) for n in range(150)], TransformerScorer._run
    expected = run(tmp_path, model, texts, "cpu")

    def limited(self, batch):
        scores = forward(self, batch)
        if gpu[-1].numel() > 600:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return scores

    monkeypatch.setattr(TransformerScorer, "_run", limited)
    assert run(tmp_path, model, texts, pool=InlinePool(device="cuda")) == pytest.approx(expected, abs=1e-5)
    assert 2000 < gpu[0].numel() <= 2048
    assert gpu[-1].numel() <= 512


def test_the_probe_compares_the_devices_scores_with_the_cpus(model, gpu):
    step = Classify(model=model, label="good")
    check_gpu([step])
    (scorer,) = scoring._loaded.values()
    scorer._model.classifier.bias.data[2] += 1
    with pytest.raises(ShardwiseError, match="classifier kernel disagrees"):
        check_gpu([step])


def test_only_the_start_of_a_book_is_tokenized(model, monkeypatch):
    scorer, sizes = TransformerScorer(read_transformer(model, "good"), "cpu"), []
    kind, call = type(scorer._tokenizer), type(scorer._tokenizer).__call__
    monkeypatch.setattr(kind, "__call__", lambda self, t, **k: sizes.append(len(t)) or call(self, t, **k))
    found = scorer.score([text(1, 100) * 10_000, text(1, 30), "lone \ud800"], 1, lambda size: None)
    assert found.scores[0] == found.scores[1]
    assert sum(found.shortened) == 1
    assert max(sizes) < 2000


def test_a_text_without_tokens_gets_no_score(tmp_path):
    scores = run(tmp_path, save_transformer(tmp_path / "model", "gpt2"), ["", "w1"], label="LABEL_0")
    assert scores[0] is None
    assert 0 < scores[1] < 1


def test_a_changed_model_scores_again(tmp_path):
    first, second = (run(tmp_path, save_transformer(tmp_path / "m", seed=seed, **NAMED)) for seed in (1, 2))
    assert first != second


def test_only_the_content_of_a_models_folder_decides_whether_to_score_again(tmp_path):
    """Images and archives often give all files one time, and two fine-tunes of a model have equal sizes."""
    scores, stages = [], []
    for name, seed, time in ("a", 1, 0), ("b", 2, 0), ("b", 2, 100):
        folder = save_transformer(tmp_path / name, seed=seed, **NAMED)
        for file in Path(folder).iterdir():
            os.utime(file, (time, time))
        scores.append(run(tmp_path, folder, pool=(pool := InlinePool())))
        stages.append(bool(pool.ran("classify-score")))
    assert scores[0] != scores[1] == scores[2]
    assert stages == [True, True, False]


def test_a_text_that_spells_the_end_marker_is_batched_apart_for_an_encoder_decoder(tmp_path, gpu):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = read_transformer(save_transformer(tmp_path, "bart", init_std=0.4, **sizes, **NAMED), "good")
    texts = ["w1 w2 w3", "w1 [SEP] w3", "w4 w5 w6 w7"]
    for device in "cpu", "cuda":
        scorer = TransformerScorer(model, device)
        assert score(scorer, texts) == pytest.approx([score(scorer, [one])[0] for one in texts], abs=1e-5)


def change_weights(folder, change):
    weights = load_file(file := Path(folder, "model.safetensors"))
    change(weights)
    save_file(weights, file, {"format": "pt"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: change_weights(folder, lambda w: w["classifier.bias"].fill_(np.nan)), "gives NaN"),
        (lambda folder: change_weights(folder, lambda w: w.pop("classifier.weight")), "no weights for"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "model.safetensors").write_text("broken"), "transformers cannot load"),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: save_transformer(folder, head="ForMaskedLM"), "BertForMaskedLM, and not a sequence"),
    ],
    ids=["nan", "no head", "no tokenizer", "weights", "config", "no config", "other head"],
)
def test_a_model_that_would_give_noise_is_refused(tmp_path, damage, message):
    save_transformer(tmp_path / "model", **NAMED)
    damage(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        run(tmp_path, str(tmp_path / "model"))


@pytest.mark.parametrize("label", [None, "best"])
def test_a_wrong_label_lists_the_models_own_before_any_work(tmp_path, model, label):
    with pytest.raises(InputError, match="are 'bad', 'fair', 'good'"):
        run(tmp_path, model, label=label)
    assert not (tmp_path / "out").exists()


def test_planning_imports_no_model_library(model):
    script = (
        "import sys; from shardwise.tasks.steps import Classify\n"
        f"assert Classify(model={json.dumps(model)}, label='good').needs().memory > 500e6\n"
        "import shardwise.tasks.steps.classify.scoring\n"
        "assert not {'torch', 'transformers', 'fasttext'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
