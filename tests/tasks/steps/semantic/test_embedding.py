"""The step on texts, with a made-up static model and with the default transformer."""

import gzip
import importlib.util
import json
import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import kept, kept_ids, removed, result, write_jsonl
from inline import InlinePool, curate
from reports import Warnings

from shardwise.infra.attempts import Death
from shardwise.infra.errors import InputError
from shardwise.tasks.steps.semantic import encoder
from shardwise.tasks.steps.semantic.model import find_model
from shardwise.tasks.steps.semantic.step import Semantic


def text(seed, count=30):
    return " ".join(f"w{n}" for n in random.Random(seed).choices(range(1000), k=count))


def reordered(words):
    """A text that `exact` and `fuzzy` take for another, but that gets the same vector from a static model."""
    return " ".join(reversed(words.split()))


@pytest.fixture
def embedded(monkeypatch):
    """Every text that gets embedded."""
    texts, encode = [], encoder.Encoder.encode

    def note_and_encode(self, batch, *rest):
        texts.extend(batch)
        return encode(self, batch, *rest)

    monkeypatch.setattr(encoder.Encoder, "encode", note_and_encode)
    return texts


def test_only_what_earlier_steps_kept_is_embedded_and_only_once(tmp_path, model, embedded):
    def night(inputs, threshold):
        embedded.clear()
        steps = {"exact": None, "semantic": {"model": model, "threshold": threshold}}
        curate(inputs, tmp_path / "out", steps=steps)
        return [(row["id"], row["step"], row["twin_id"]) for row in removed(tmp_path / "out")]

    similar = f"{text(1)} {text(3, 6)}"
    first = write_jsonl(tmp_path / "a.jsonl", [text(1), text(1), {"text": None}, reordered(text(1)), similar])
    assert night([first], 0.99) == [("r1", "exact", "r0"), ("r3", "semantic", "r0")]
    assert embedded == [text(1), reordered(text(1)), similar]
    assert night([first], 0.8)[2:] == [("r4", "semantic", "r0")]
    assert embedded == []

    files = set(tmp_path.glob("out/data/*"))
    second = write_jsonl(tmp_path / "b.jsonl", [text(2), reordered(similar), text(1)], "n")
    assert night([first, second], 0.8)[3:] == [("n1", "semantic", "r0"), ("n2", "exact", "r0")]
    assert embedded == [text(2), reordered(similar)]
    assert files < set(tmp_path.glob("out/data/*"))


def test_a_text_is_embedded_as_earlier_steps_left_it(tmp_path, model, embedded):
    source = write_jsonl(tmp_path / "in.jsonl", [f"{text(1)} jo.doe@mailbox.org", text(2)])
    curate([source], tmp_path / "out", steps={"pii": None, "semantic": {"model": model}})
    assert embedded == [record["text"] for record in kept(tmp_path / "out")]
    assert "jo.doe" not in embedded[0]


def test_a_changed_model_gives_a_fresh_result(tmp_path, make_model):
    source = write_jsonl(tmp_path / "in.jsonl", [text(1), f"{text(1)} w5"])
    steps, results = {"semantic": {"model": str(tmp_path / "model")}}, []
    for seed, out in [(1, "out"), (2, "out"), (2, "fresh")]:
        make_model(tmp_path / "model", seed)
        curate([source], tmp_path / out, steps=steps)
        results.append(result(tmp_path / out))
    assert results[0] != results[1] == results[2]


def test_texts_come_from_any_format_in_any_shards(tmp_path, model):
    texts = [text(n % 40) if n < 80 else reordered(text(n % 40)) for n in range(120)]
    write_jsonl(tmp_path / "in/a.jsonl", texts[:30])
    pq.write_table(pa.table({"n": range(40), "content": texts[30:70]}), tmp_path / "in/b.parquet")
    (tmp_path / "in/c.json.gz").write_bytes(
        gzip.compress(json.dumps([{"text": t} for t in texts[70:]]).encode())
    )
    deaths = iter([Death("memory", "out of memory")] * 6)
    pool = InlinePool(lambda attempt: next(deaths, None) if "embed" in attempt.name else None)
    steps = {"semantic": {"model": model}}
    assert curate([tmp_path / "in"], tmp_path / "a", steps=steps).counts.kept == 40
    assert curate([tmp_path / "in"], tmp_path / "b", pool, steps=steps, shard_size="4KB").run.splits
    for a, b in zip(removed(tmp_path / "a"), removed(tmp_path / "b"), strict=True):
        assert a == b | {"score": pytest.approx(b["score"])}


def test_chats_are_compared_without_their_system_prompt(tmp_path, model):
    chats = [
        {
            "id": n,
            "messages": [{"role": "system", "content": text(s, 1500)}, {"role": "user", "content": text(u)}],
        }
        for n, (s, u) in enumerate([(0, 1), (0, 2), (3, 1)])
    ]
    curate(
        [write_jsonl(tmp_path / "in.jsonl", chats)], tmp_path / "out", steps={"semantic": {"model": model}}
    )
    assert kept_ids(tmp_path / "out") == [0, 1]


@pytest.mark.parametrize("clusters", [None, 3])
def test_texts_that_the_model_cannot_read_are_left_alone_with_a_warning(tmp_path, model, clusters):
    warnings = Warnings()
    source = write_jsonl(tmp_path / "in.jsonl", ["😀", "🎉", "你好", "", " "])
    steps = {"semantic": {"model": model, "clusters": clusters}}
    assert curate([source], tmp_path / "out", observer=warnings, steps=steps).counts.kept == 5
    assert any("left 5 of the texts alone" in warning for warning in warnings)


def test_an_input_without_records(tmp_path, model):
    source = write_jsonl(tmp_path / "in.jsonl", [])
    assert curate([source], tmp_path / "out", steps={"semantic": {"model": model}}).counts.read == 0


def test_the_model_is_loaded_once(tmp_path, model):
    encoder.encoder_of.cache_clear()
    source = write_jsonl(tmp_path / "in.jsonl", map(text, range(40)))
    curate([source], tmp_path / "out", steps={"semantic": {"model": model}}, shard_size="2KB")
    assert encoder.encoder_of.cache_info().misses == 1 < encoder.encoder_of.cache_info().hits


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "is not a folder"),
        ([], "neither modules.json nor config.json"),
        (["modules.json"], "cannot load"),
    ],
)
def test_a_folder_that_is_no_model_is_refused(tmp_path, files, message):
    if files is not None:
        (tmp_path / "model").mkdir()
    for name in files or ():
        (tmp_path / "model" / name).write_text("broken")
    source = write_jsonl(tmp_path / "in.jsonl", ["a"])
    with pytest.raises(InputError, match=message):
        curate([source], tmp_path / "out", steps={"semantic": {"model": str(tmp_path / "model")}})


def test_a_model_that_the_hub_cannot_give_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    source = write_jsonl(tmp_path / "in.jsonl", ["a"])
    with pytest.raises(InputError, match=r"cannot get 'no/such-model'"):
        curate([source], tmp_path / "out", steps={"semantic": {"model": "no/such-model"}})
    assert not (tmp_path / "out").exists()


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find(name, *rest)
    )
    with pytest.raises(InputError, match=r"pip install '\.\[semantic\]'"):
        curate([write_jsonl(tmp_path / "in.jsonl", ["a"])], tmp_path / "out", steps="semantic")
    assert not (tmp_path / "out").exists()


def test_libraries_that_a_worker_cannot_import_get_the_same_cure(tmp_path, model, monkeypatch):
    source = write_jsonl(tmp_path / "in.jsonl", ["a"])
    monkeypatch.delitem(sys.modules, encoder.__name__)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"transformers.*pip install '\.\[semantic\]'"):
        curate(source, tmp_path / "out", steps={"semantic": {"model": model}})


def test_on_real_workers_the_driver_never_imports_torch(tmp_path, model, shardwise):
    write_jsonl(tmp_path / "in.jsonl", [*map(text, range(50)), reordered(text(7))])
    steps = {"semantic": {"model": model, "clusters": 5}}
    script = (
        "import sys; from shardwise.flows import Recipe, curate\n"
        f"manifest = curate(Recipe(inputs='in.jsonl', output='out', steps={steps!r}, memory='2GB'))\n"
        "assert manifest.run.worker_deaths == 0 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=shardwise.environment, check=True)
    assert [(row["id"], row["twin_id"]) for row in removed(tmp_path / "out")] == [("r50", "r7")]


class TestDefaultModel:
    @pytest.fixture(scope="class")
    @staticmethod
    def encode():
        try:
            model = find_model(Semantic().model)
        except InputError as error:
            pytest.skip(str(error))
        return lambda texts, share=1: encoder.encoder_of(model, "cpu").encode(
            texts, 8, share, lambda size: None
        )

    def test_a_short_text_gets_the_librarys_own_vector_in_any_batch(self, encode):
        texts = ["A man plays the guitar.", "Rain.", "A man is playing a guitar on the stage."]
        own = encoder.SentenceTransformer(find_model(Semantic().model).folder, device="cpu").encode(texts)
        np.testing.assert_allclose(encode(texts), own, atol=1e-5)
        np.testing.assert_allclose(encode(texts, 0.001), own, atol=1e-5)

    def test_a_shared_opening_makes_no_duplicate_and_a_small_edit_does(self, encode):
        opening = "This notice applies to every page of the archive and may change at any time. " * 25
        bread = "Knead the dough until smooth, let it rise overnight and bake it in a hot oven. " * 10
        stars = "A neutron star forms when the core of a massive star collapses in a supernova. " * 10
        a, b, edited = encode([opening + bread, opening + stars, f"Updated. {opening}{bread}"])
        assert a @ b < 0.9
        assert a @ edited > 0.95

    def test_scripts_outside_its_vocabulary_get_no_vector(self, encode):
        assert encode(["สวัสดีครับ", "😀", "red"]).any(axis=1).tolist() == [False, False, True]


def test_part_changes_only_what_is_embedded(tmp_path, model, embedded):
    pairs = [(text(1), text(2)), (reordered(text(1)), text(3)), (text(4), reordered(text(2)))]
    records = [{"id": n, "instruction": ask, "output": answer} for n, (ask, answer) in enumerate(pairs)]
    source = write_jsonl(tmp_path / "in.jsonl", records)
    for part, stay in ("all", [0, 1, 2]), ("prompt", [0, 2]), ("response", [0, 1]):
        curate([source], tmp_path / "out", steps={"semantic": {"model": model, "part": part}})
        assert kept(tmp_path / "out") == [records[n] for n in stay]
    assert embedded[3:] == [pair[side] for side in (0, 1) for pair in pairs]


def test_the_same_meaning_about_another_picture_is_no_duplicate(tmp_path, model):
    records = [
        {"id": n, "instruction": ask, "output": text(2), "images": images}
        for n, (ask, images) in enumerate(
            [(text(1), ["a.png"]), (text(1), ["b.png"]), (text(1), []), (reordered(text(1)), ["b.png"])]
        )
    ]
    curate(
        [write_jsonl(tmp_path / "in.jsonl", records)], tmp_path / "out", steps={"semantic": {"model": model}}
    )
    assert [(row["id"], row["twin_id"]) for row in removed(tmp_path / "out")] == [("3", "1")]


def test_ready_vectors_have_no_parts():
    with pytest.raises(ValueError, match="part cannot be used with embedding_field"):
        Semantic(embedding_field="vector", part="prompt")


def test_the_vectors_of_an_output_that_is_a_reference_are_not_computed_again(model, tmp_path, embedded):
    steps = {"semantic": {"model": model}}
    curate([write_jsonl(tmp_path / "old.jsonl", ["w1 w2", "w1 w2", "w3 w4"])], tmp_path / "old", steps=steps)
    embedded.clear()
    source = write_jsonl(tmp_path / "new.jsonl", ["w4 w3", "w5 w6"], "new")
    curate([source], tmp_path / "new", steps=steps, references=tmp_path / "old")
    assert embedded == ["w4 w3", "w5 w6"]
    assert [(row["id"], row["twin_id"]) for row in removed(tmp_path / "new")] == [("new0", "r2")]
