"""Every option is either open to the callers of a served recipe or closed, and somebody has decided which.

An option may be open only if no value of it runs code, loads a model, or names a file or a server that the
guard does not confine. Add a new option to one of the lists here, and an open one to docs/deployment.md too.
"""

import functools
import sys
import typing
from pathlib import Path

import classifiers
import pytest
import vocabularies
from corpora import write_jsonl
from pydantic import BaseModel
from reports import Warnings

from shardwise.flows import InputError, Recipe
from shardwise.flows.engine.in_process import InProcessExecutor
from shardwise.flows.pipeline import run_stages
from shardwise.flows.run import open_run
from shardwise.flows.serving.parameters import _OPEN, with_parameters


def options(listed):
    """As in "a b.c,d", which stands for a, b.c and b.d."""
    groups = (word.rpartition(".") for word in listed.split())
    return {f"{group}{dot}{name}" for group, dot, names in groups for name in names.split(",")}


# test_parameters.py shows that the guard confines these.
OPEN_PATHS = options("inputs output")
# A number, a switch, or one of a few words.
OPEN_CHOICES = options("""
    output_format memory workers keep_missing forget_missing
    read.max_rejected,skip_damaged steps.extract.extractor
    steps.language.min_confidence steps.quality.rules,min_characters,max_characters steps.fuzzy.threshold
    steps.classify.min_score steps.semantic.threshold,clusters steps.passages.min_characters,max_line_repeats
    steps.split.validation,test,seed,threshold steps.tokenize.special_tokens,mask
""")
# Any text, which is only ever compared with the data or written into it.
OPEN_TEXTS = options("""
    text_field id_field steps.where.condition steps.urls.field steps.extract.field steps.language.keep
    steps.decontaminate.field steps.classify.label,column steps.split.by steps.tokenize.eos
""")
# These run code, name a file, a model or a server, widen the guard, or publish what the recipe masks.
NEVER_OPEN = options("""
    scheduler state_db work_dir references allow.inputs,outputs steps.urls.block
    steps.custom.function,takes,depends_on
    steps.pii.kinds,keep_domains steps.decontaminate.against steps.classify.model steps.semantic.model
    steps.tokenize.tokenizer
""")
# These are closed only to keep the form short.
READING = """format,encoding,text_unit,text_separator,separator,quoting,header_line,columns,records_key,\
max_record_size,max_depth"""
CLOSED = options(f"""
    shard_size task_timeout device read.{READING} steps.decontaminate.read.{READING},max_rejected,skip_damaged
    steps.decontaminate.boilerplate_items steps.language.annotate,remove steps.exact.part
    steps.fuzzy.part,symbols steps.semantic.embedding_field,overlap,windows,part
    steps.quality.languages,annotate,remove
""")
# So are the limits of the quality rules, which a test below holds to numbers and switches.
RULES = tuple(f"steps.quality.{name}." for name in ("gopher_repetition", "gopher_quality", "c4", "fineweb"))


def annotations(model=Recipe, prefix=""):
    """The type of every option, by its path."""
    found = {}
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *typing.get_args(field.annotation))
        group = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
        found |= annotations(group, f"{prefix}{name}.") if group else {prefix + name: field.annotation}
    return found


def takes_any_text(kind):
    if typing.get_origin(kind) is typing.Literal:
        return False
    if typing.get_origin(kind) is typing.Annotated:
        return takes_any_text(typing.get_args(kind)[0])
    if parts := typing.get_args(kind):
        return any(map(takes_any_text, parts))
    return kind not in (int, float, bool, type(None), Ellipsis)


def test_every_option_is_classified_once():
    listed = [*OPEN_PATHS, *OPEN_CHOICES, *OPEN_TEXTS, *NEVER_OPEN, *CLOSED]
    assert len(listed) == len(set(listed))
    assert {path for path in annotations() if not path.startswith(RULES)} == set(listed), __doc__


def test_exactly_the_options_that_are_listed_as_open_are():
    assert OPEN_PATHS | OPEN_CHOICES | OPEN_TEXTS == _OPEN, __doc__


def test_choices_take_no_free_text():
    free = {path for path, kind in annotations().items() if takes_any_text(kind)}
    assert free >= OPEN_TEXTS | OPEN_PATHS
    assert not {path for path in free if path in OPEN_CHOICES or path.startswith(RULES)}, __doc__


def test_the_docs_name_every_open_option():
    page = (Path(__file__).parents[3] / "docs/deployment.md").read_text()
    table = page.partition("### What callers may change")[2].partition("Anything else")[0]
    assert not [path for path in _OPEN if f"{path.rpartition('.')[2]}`" not in table]


@pytest.mark.parametrize("path", sorted(OPEN_TEXTS))
def test_a_text_is_never_taken_for_a_file_or_for_code(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("canary.py").write_text("open('ran', 'w')  # not for callers")
    record = {"text": classifiers.text(0), "url": "https://a.example/", "html": "<p>w1 w2</p>", "n": 1}
    write_jsonl(tmp_path / "raw/a.jsonl", [record])
    Path("blocked").write_text("b.example")
    needs = {
        "where": {"condition": "n > 0"},
        "urls": {"block": "blocked"},
        "decontaminate": {"against": "raw"},
        "classify": {"model": classifiers.save_fasttext(tmp_path / "model.bin"), "label": "hq"},
        "tokenize": {"tokenizer": str(tmp_path / "tokenizer")},
    }
    vocabularies.save(tmp_path / "tokenizer", vocabularies.numbered(200, 1))
    step = path.split(".")[1] if "." in path else "exact"
    served = Recipe(inputs="raw", output="out", memory="2GB", steps={step: needs.get(step, {})})
    before, said = set(tmp_path.iterdir()), Warnings()

    for text in (
        *(str(tmp_path / "canary.py"), "../../../escaped", "canary", "canary:main"),
        *("__import__('canary') == n", "open('canary.py').read() == text", "{{ lipsum.__globals__ }}"),
    ):
        changes = functools.reduce(lambda inner, name: {name: inner}, reversed(path.split(".")), text)
        try:
            with open_run(with_parameters(served, changes), said) as run:
                run_stages(run, InProcessExecutor())
        except InputError as refusal:
            said.append(str(refusal))

    assert set(tmp_path.iterdir()) - before <= {tmp_path / "out"}
    assert not list(tmp_path.parent.glob("escaped*"))
    assert "canary" not in sys.modules
    written = b"".join(file.read_bytes() for file in tmp_path.glob("out/**/*") if file.is_file())
    assert b"not for callers" not in written + "".join(said).encode()
