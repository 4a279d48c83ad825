"""A small output of chats with splits and loss masks, as the loader and the commands get it."""

import random

from corpora import write_jsonl
from inline import curate
from vocabularies import SENTENCES, byte_level, save

_TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"


def curate_chats(folder, count=90, shard_size="6KB", mask="assistant", validation=0.2, test=0.1):
    rng = random.Random(0)
    chats = [
        {
            "id": n,
            "messages": [
                {"role": "user", "content": f"Question {n}?"},
                {"role": "assistant", "content": " ".join(rng.choices(SENTENCES[:2], k=rng.randint(1, 4)))},
            ],
        }
        for n in range(count)
    ]
    tokenizer = save(folder, byte_level(), chat_template=_TEMPLATE, eos_token="</s>")
    steps = {"split": {"validation": validation, "test": test}, "tokenize": {"tokenizer": tokenizer}}
    if mask:
        steps["tokenize"]["mask"] = mask
    curate(write_jsonl(folder / "in.jsonl", chats), folder / "out", steps=steps, shard_size=shard_size)
    return folder / "out"
