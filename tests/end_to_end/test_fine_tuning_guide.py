"""The commands and programs of docs/fine-tuning.md, with a tiny model in place of the one that it names."""

import json
import math
import re
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest
from corpora import article, write_jsonl
from usage import SHARDWISE
from vocabularies import byte_level, save

from shardwise.loader import Records

GUIDE = Path(__file__).parents[2] / "docs/fine-tuning.md"
MODEL = "Qwen/Qwen3-0.6B"
BRIEFLY = (
    "Config(use_cpu=True, bf16=False, max_steps=2, per_device_train_batch_size=2, report_to=[], output_dir"
)
TOOL = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}


@pytest.fixture
def tiny_model(tmp_path):
    trl, transformers = pytest.importorskip("trl"), pytest.importorskip("transformers")
    template = (Path(trl.__file__).parent / "chat_templates/qwen3.jinja").read_text()
    vocabulary = byte_level(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokens = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    folder = save(
        tmp_path / "model",
        vocabulary,
        chat_template=template,
        tokenizer_class="PreTrainedTokenizerFast",
        **tokens,
    )
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = len(transformers.AutoTokenizer.from_pretrained(folder))
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=ids, **size)).save_pretrained(folder)
    return folder


def write_mixed_files(folder):
    def say(seed):
        return article(str(seed), 6)

    def turns(*said):
        return [{"from": speaker, "value": text} for speaker, text in said]

    call = json.dumps({"name": "weather", "arguments": {"city": "Oslo"}})
    with_tools = [
        {
            "conversations": turns(
                ("human", say(n)), ("function_call", call), ("observation", "4"), ("gpt", say(-n))
            ),
            "tools": json.dumps([TOOL]),
        }
        for n in range(1, 31)
    ]
    openai = [
        {
            "id": n,
            "messages": [{"role": "user", "content": say(n)}, {"role": "assistant", "content": say(n + 50)}],
        }
        for n in range(100, 130)
    ]
    alpaca = [
        {"id": f"a{n}", "instruction": say(n), "input": "", "output": say(n + 50)} for n in range(200, 230)
    ]
    pairs = [{"prompt": say(n), "chosen": say(n + 100), "rejected": say(n + 200)} for n in range(300, 390)]
    write_jsonl(folder / "chats/openai.jsonl", openai)
    (folder / "chats/sharegpt.json").write_text(json.dumps(with_tools))
    pyarrow.csv.write_csv(pa.Table.from_pylist(alpaca), folder / "chats/alpaca.csv")
    write_jsonl(folder / "pairs/pairs.jsonl", pairs)


def test_the_guide_runs(shardwise, tiny_model, tmp_path, monkeypatch):
    write_mixed_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    environment = shardwise.environment | {"PATH": f"{SHARDWISE.parent}:{shardwise.environment['PATH']}"}
    programs = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        code = code.replace(MODEL, tiny_model).replace("Config(output_dir", BRIEFLY)
        if language == "sh":
            subprocess.run(["bash", "-e", "-c", code], env=environment, check=True)
        else:
            exec(code, names := {})
            programs.append(names)

    sft, own_loop, dpo = programs
    for program, out in (sft, "sft"), (dpo, "dpo"):
        assert program["trainer"].state.global_step == 2
        assert 0 < program["trainer"].state.log_history[0]["train_loss"] < math.inf
        assert sum(map(len, program["data"].values())) == 90
        assert len(program["data"]["validation"]) == len(Records(out, "validation")) > 0
    assert list(sft["data"]["train"]["messages"]) == [
        record["messages"] for record in Records("sft", "train")
    ]
    assert 0 < own_loop["loss"].item() < math.inf
    exported = {"train.bin", "train.idx", "valid.bin", "valid.idx", "dict.txt"}
    assert {path.name for path in Path("data-bin").iterdir()} == exported
