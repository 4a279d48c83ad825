"""Train a tiny Llama on the packed training split of a tokenized output: python finetune.py OUT"""

import sys

import torch
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM

from shardwise.loader import Packed, Tokens


def train(out, length=2048, batch_size=4, epochs=1):
    rows = Packed(Tokens(out, split="train"), length)
    size = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=rows.tokenizer.vocab_size, **size))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for batch in DataLoader(rows, batch_size=batch_size, shuffle=True):
            if (batch["labels"] == -100).all():
                continue  # The mean loss over no tokens is NaN.
            # With a cache or an attention mask, the records of a row would attend to each other.
            loss = model(**batch, use_cache=False).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()


if __name__ == "__main__":
    for loss in train(sys.argv[1]):
        print(f"{loss:.3f}")
