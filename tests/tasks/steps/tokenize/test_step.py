import json
import os
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vocabularies
from corpora import kept, write_jsonl
from huggingface_hub.errors import LocalEntryNotFoundError
from inline import InlinePool, curate
from vocabularies import byte_level, from_hub, prose, read_pair, save, sequences, steps, whole_text

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.verify import problems
from shardwise.flows.engine.cache import Cache
from shardwise.flows.recipe.loading import build_recipe
from shardwise.infra.attempts import Death
from shardwise.infra.output.folder import Output
from shardwise.tasks.steps.tokenize import cutting
from shardwise.tasks.steps.tokenize.step import Tokenize

TEXTS = [f"{n} {prose(n)}" for n in range(60)]


@pytest.fixture(scope="module")
def bpe(tmp_path_factory):
    return save(tmp_path_factory.mktemp("bpe"), byte_level())


def tokenize(folder, texts, tokenizer, **options):
    manifest = curate(
        write_jsonl(folder / "in.jsonl", texts), folder / "out", steps=steps(tokenizer, **options)
    )
    return sequences(folder / "out"), manifest.tokenizer


def expected(tokenizer, texts):
    encode, (eos,) = whole_text(tokenizer), whole_text(tokenizer, markup=True)("</s>")
    return [[*encode(text), eos] for text in texts]


@pytest.mark.parametrize("format", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"])
def test_each_data_file_gets_a_pair_with_a_sequence_for_each_kept_record(tmp_path, bpe, format):
    source, out = write_jsonl(tmp_path / "in.jsonl", [*TEXTS, TEXTS[0], ""]), tmp_path / "out"
    manifest = curate(source, out, steps={"exact": {}} | steps(bpe), output_format=format, shard_size="9KB")
    assert sequences(out) == expected(bpe, [*TEXTS, ""])
    pairs = [read_pair(file.with_suffix("")) for file in sorted(out.glob("tokens/*.idx"))]
    assert [len(pair) for pair in pairs] == [entry.records for entry in manifest.data]
    assert len(pairs) > 2
    assert manifest.tokenizer.tokens == sum(map(len, sequences(out)))
    assert not list(problems(Output(str(out)), manifest))


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_sources_that_share_a_data_file_keep_their_own_text_fields(tmp_path, bpe, format):
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": "one", "content": "not this"}])
    pq.write_table(pa.table({"content": ["two", "three"]}), tmp_path / "in/b.parquet")
    write_jsonl(tmp_path / "in/c.jsonl", [{"instruction": "four", "input": "", "output": "five"}])
    manifest = curate(tmp_path / "in", tmp_path / "out", steps=steps(bpe), output_format=format)
    assert len(manifest.data) == 1
    assert sequences(tmp_path / "out") == expected(bpe, ["one", "two", "three", "four\nfive"])


def test_a_shard_that_runs_out_of_memory_restarts_smaller_and_gives_the_same_files(tmp_path, bpe):
    def too_large(attempt):
        large = attempt.name.startswith("tokenize") and attempt.spans[0].stop - attempt.spans[0].start > 20
        return Death("memory", "out of memory", None) if large else None

    source, pool = write_jsonl(tmp_path / "in.jsonl", TEXTS), InlinePool(too_large, workers=2)
    calm = curate(source, tmp_path / "calm", steps=steps(bpe))
    pressed = curate(source, tmp_path / "pressed", pool, steps=steps(bpe))
    assert (pressed.run.splits, len(pressed.data)) == (3, 1)
    assert pressed.tokens == calm.tokens


def test_workers_share_one_data_file_and_a_stopped_run_redoes_nothing(tmp_path, bpe):
    source, out = write_jsonl(tmp_path / "in.jsonl", TEXTS), tmp_path / "out"
    curate(source, out, steps={})

    def stop_halfway(attempt):
        return (
            ShardwiseError("stop")
            if attempt.name.startswith("tokenize") and attempt.spans[0].start >= 30
            else None
        )

    with pytest.raises(ShardwiseError, match="stop"):
        curate(source, out, InlinePool(stop_halfway), steps=steps(bpe), shard_size="3KB")
    manifest = curate(source, out, pool := InlinePool(), steps=steps(bpe), shard_size="2KB")
    assert len(manifest.data) == 1
    assert len(pool.ran("tokenize")) > 1
    assert min(attempt.spans[0].start for attempt in pool.ran("tokenize")) >= 30
    assert sequences(out) == expected(bpe, TEXTS)


def test_tokens_are_cached_by_what_made_them(tmp_path):
    tokenizer, out = save(tmp_path / "tokenizer", byte_level()), tmp_path / "out"
    write_jsonl(tmp_path / "in/a.jsonl", TEXTS[:5])

    def run(chosen):
        manifest = curate(tmp_path / "in", out, pool := InlinePool(), steps=chosen)
        assert not list(problems(Output(str(out)), manifest))
        return sum(span.stop - span.start for attempt in pool.ran("tokenize") for span in attempt.spans)

    assert (run(steps(tokenizer)), run(steps(tokenizer))) == (5, 0)
    assert run(steps(save(tmp_path / "copy", byte_level()))) == 0
    write_jsonl(tmp_path / "in/b.jsonl", TEXTS[5:8])
    assert run(steps(tokenizer)) == 3
    min(out.glob("tokens/*.idx")).write_bytes(b"damaged")
    assert run(steps(tokenizer)) == 5
    assert run(steps(tokenizer, eos="<s>")) == 8
    save(tmp_path / "tokenizer", vocabularies.unigram())
    assert run(steps(tokenizer)) == 8
    assert sequences(out) == list(map(whole_text(tokenizer), TEXTS[:8]))
    assert len(list(out.glob("tokens/*"))) == 4
    run({})
    assert not list(out.glob("tokens/*"))


def test_the_text_is_tokenized_as_published(tmp_path, bpe):
    source = write_jsonl(tmp_path / "in.jsonl", ["Write to mira@riverferry.net today."])
    curate(source, tmp_path / "out", steps={"pii": {}} | steps(bpe))
    (record,) = kept(tmp_path / "out")
    assert "mira" not in record["text"]
    assert sequences(tmp_path / "out") == expected(bpe, [record["text"]])


def test_no_records_give_no_token_files(tmp_path, bpe):
    found, entry = tokenize(tmp_path, [], bpe)
    assert (found, entry.tokens) == ([], 0)


@pytest.mark.parametrize(("added", "dtype"), [(6, "uint16"), (10, "int32")])
def test_the_width_follows_from_the_highest_id(tmp_path, added, dtype):
    found, entry = tokenize(tmp_path, ["w65529 w7"], save(tmp_path, vocabularies.numbered(65_530, added)))
    assert (found, entry.dtype) == ([[65_529, 7, 65_529 + added]], dtype)


def test_stored_truncation_and_padding_do_not_apply(tmp_path):
    tokenizer = vocabularies.word_piece(
        truncation={"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        padding={"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
        | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[UNK]"},
    )
    found, _ = tokenize(tmp_path, ["river", "river " * 50], save(tmp_path, tokenizer))
    assert list(map(len, found)) == [3, 52]


@pytest.mark.parametrize(
    ("name", "eos"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "[SEP]"),
        ("facebook/bart-large-cnn", "</s>"),
        ("google-t5/t5-small", "</s>"),
        ("openai-community/gpt2", "<|endoftext|>"),
    ],
)
def test_tokenizers_from_the_hub(tmp_path, name, eos):
    encode, texts = whole_text(from_hub(name)), ["Hi", prose(0, 40)]
    (*found, spelled), entry = tokenize(tmp_path, [*texts, f"before {eos} after"], name)
    assert entry.eos == eos
    assert found == [[*(id for id in encode(text) if id != entry.eos_id), entry.eos_id] for text in texts]
    assert spelled.index(entry.eos_id) == len(spelled) - 1
    assert encode("Hi.", added=False)[-1] in entry.sentence_end_ids
    assert encode("Hi,", added=False)[-1] not in entry.sentence_end_ids


@pytest.mark.parametrize("piece", [40, 1000])
@pytest.mark.parametrize(
    ("before", "after"), [([], []), (["<s>"], []), (["<s>"], ["</s>"]), (["</s>"], []), ([], ["<mask>"])]
)
def test_a_document_ends_in_the_only_eos_that_it_holds(tmp_path, monkeypatch, piece, before, after):
    monkeypatch.setattr(cutting, "PIECE", piece)
    tokenizer = save(tmp_path, byte_level(before=before, after=after))
    texts = ["", "</s>", "", "a <mask> b </s> c " * 9, prose(0)]
    plain, markup = whole_text(tokenizer), whole_text(tokenizer, markup=True)
    opening, closing = (markup("".join(side).replace("</s>", ""), added=False) for side in (before, after))
    found, entry = tokenize(tmp_path, texts, tokenizer, eos="</s>")
    assert found == [[*opening, *plain(text, added=False), *closing, entry.eos_id] for text in texts]
    assert all(ids.count(entry.eos_id) == 1 for ids in found)


@pytest.mark.parametrize("piece", [8, 1000])
def test_a_model_that_finds_eos_in_plain_text_spells_it_out_instead(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(cutting, "PIECE", piece)
    tokenizer = vocabularies.unigram()
    texts = ["</s>", "river", "the</s></s> ferry</s>"]
    found, entry = tokenize(tmp_path, texts, save(tmp_path, tokenizer))
    assert [ids.index(entry.eos_id) + 1 for ids in found] == list(map(len, found))
    spelled = ["".join(tokenizer["model"]["vocab"][id][0] for id in ids[:-1]) for ids in found]
    assert spelled == [f" {text}".replace(" ", "▁") for text in texts]


def test_an_eos_that_ordinary_text_gives_is_refused(tmp_path, bpe):
    with pytest.raises(InputError, match="Choose a special token"):
        tokenize(tmp_path, ["a ~"], bpe, eos="~")


def test_a_lone_surrogate_is_read_as_the_replacement_character(tmp_path, bpe):
    (tmp_path / "in.jsonl").write_text('{"text": "a \\ud800 b"}\n{"text": "c"}\n')
    curate(tmp_path / "in.jsonl", tmp_path / "out", steps=steps(bpe))
    assert sequences(tmp_path / "out") == expected(bpe, ["a \ufffd b", "c"])


def test_a_tokenizer_that_cannot_be_used_is_refused_before_any_work(tmp_path, bpe):
    source, pool = write_jsonl(tmp_path / "in.jsonl", TEXTS), InlinePool()
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.json").write_text('{"model": ')
    for chosen, message in [
        (steps(bpe, eos="<end>"), "'<end>' is not a token.*'</s>'"),
        (steps(save(tmp_path / "endless", byte_level(special=["<x>"]))), "names no EOS"),
        (steps(tmp_path / "empty"), "holds no tokenizer.json"),
        (steps(tmp_path / "missing"), "does not exist"),
        (steps(tmp_path / "broken.json"), "not a Hugging Face tokenizer.json"),
    ]:
        with pytest.raises(InputError, match=message):
            curate(source, tmp_path / "out", pool, steps=chosen)
    assert not pool.attempts
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("status", [404, 429, 503])
def test_settings_that_a_busy_hub_withholds_are_not_taken_for_missing(tmp_path, bpe, monkeypatch, status):
    def download(name, file, **options):
        if file == "tokenizer.json":
            return f"{bpe}/{file}"
        cause = OSError(status)
        cause.response = SimpleNamespace(status_code=status)
        raise LocalEntryNotFoundError(file) from cause

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    step = Tokenize(tokenizer=f"example/{tmp_path.name}")
    if status == 404:
        assert step.spec.entry.eos == "</s>"
    else:
        with pytest.raises(InputError, match=f"tokenizer_config.json.*{status}"):
            step.needs()


def test_where_the_default_eos_comes_from(tmp_path):
    special = ["</s>", "<a>", "<b>", "<c>"]
    folder = save(tmp_path, byte_level(special))
    assert Tokenize(tokenizer=folder).spec.entry.eos == "</s>"
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": whole_text(folder, True)("<a>")}))
    assert Tokenize(tokenizer=folder).spec.entry.eos == "<a>"
    save(tmp_path, byte_level(special, after=["<b>"]))
    assert Tokenize(tokenizer=folder).spec.entry.eos == "<b>"
    save(tmp_path, byte_level(special, after=["<b>"]), eos_token={"content": "<c>"})
    assert Tokenize(tokenizer=f"{folder}/tokenizer.json").spec.entry.eos == "<c>"


def test_a_bracketed_eos_survives_yaml():
    flags = {"inputs": ["in"], "output": "out", "steps": "tokenize"}
    recipe = build_recipe(None, flags, ["tokenize.tokenizer=bert", "tokenize.eos=[SEP]"])
    assert recipe.steps.tokenize.eos == "[SEP]"


def test_ids_are_linked_where_they_can_be_and_copied_otherwise(tmp_path, bpe, monkeypatch):
    source, links = write_jsonl(tmp_path / "in.jsonl", TEXTS), []
    link = os.link
    monkeypatch.setattr(os, "link", lambda *paths: links.append(link(*paths)))
    linked = curate(source, tmp_path / "linked", steps=steps(bpe))
    assert len(links) == 1

    def refuse(*paths):
        raise PermissionError("This file system has no hard links.")

    monkeypatch.setattr(os, "link", refuse)
    assert curate(source, tmp_path / "copied", steps=steps(bpe)).tokens == linked.tokens
    assert sequences(tmp_path / "copied") == sequences(tmp_path / "linked") == expected(bpe, TEXTS)


def test_a_join_that_is_retried_does_not_write_through_its_link(tmp_path, bpe):
    def run_once_before(attempt):
        """Prefect retries a task in the same folder."""
        if attempt.name.startswith("join"):
            attempt.run(lambda size: None)

    source, out = write_jsonl(tmp_path / "in.jsonl", TEXTS), tmp_path / "out"
    manifest = curate(source, out, InlinePool(run_once_before), steps=steps(bpe))
    assert sequences(out) == expected(bpe, TEXTS)
    assert not list(problems(Output(str(out)), manifest))


@pytest.mark.parametrize("suffix", ["bin", "idx"])
def test_damage_to_published_tokens_is_mended_while_the_cache_still_links_to_them(
    tmp_path, bpe, monkeypatch, suffix
):
    source, out = write_jsonl(tmp_path / "in.jsonl", TEXTS), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "prune", lambda cache: None)  # As if the run was killed just after publishing.
        curate(source, out, steps=steps(bpe))
    assert min(out.glob("tokens/*.bin")).stat().st_nlink == 2
    damaged = min(out.glob(f"tokens/*.{suffix}"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    manifest = curate(source, out, steps=steps(bpe))
    assert sequences(out) == expected(bpe, TEXTS)
    assert not list(problems(Output(str(out)), manifest))
    assert min(out.glob("tokens/*.bin")).stat().st_nlink == 1
