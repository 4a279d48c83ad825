import runpy
from pathlib import Path

import pytest
from corpora import write_jsonl
from inline import curate

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*", "ignore:This DataLoader will create")


@pytest.fixture
def example():
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield lambda name: runpy.run_path(str(ROOT / "examples" / name))["train"]
    torch.set_num_threads(threads)


def test_the_contrastive_example_learns(tmp_path, example):
    outs = [tmp_path / name for name in ("a", "b", "c")]
    for out in outs:
        pairs = [{"query": f"ask {out.name}{n}", "passage": f"reply {n}{out.name}"} for n in range(32)]
        curate(write_jsonl(tmp_path / "in.jsonl", pairs), out, steps="exact", text_field=["query", "passage"])
    sources, losses = zip(*example("contrastive.py")(outs, batch_size=16, steps=range(48)), strict=True)
    assert set(sources) == set(map(str, outs))
    assert sum(losses[-6:]) < sum(losses[:6]) / 2


def test_the_bart_example_learns(tokenized, example):
    pytest.importorskip("transformers")
    losses = list(example("bart.py")(tokenized, length=48, steps=range(40)))
    assert losses[-1] < 0.8 * losses[0]


def test_the_fine_tuning_example_learns(chats, example):
    pytest.importorskip("transformers")
    losses = list(example("finetune.py")(chats, length=256, epochs=3))
    assert sum(losses[-3:]) < 0.5 * sum(losses[:3])


@pytest.mark.parametrize("name", ["contrastive.py", "bart.py", "finetune.py"])
def test_the_docs_show_the_code_that_is_tested(name):
    code = (ROOT / "examples" / name).read_text()
    assert (
        code[code.index("def train") : code.index("\n\nif __name__")] in (ROOT / "docs/loader.md").read_text()
    )
