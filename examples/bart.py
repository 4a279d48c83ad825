"""Pretrain a tiny BART on a tokenized output: python bart.py OUT"""

import sys

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import BartConfig, BartForConditionalGeneration

from shardwise.loader import Denoising, Mixture, Tokens, Windows


def train(out, length=128, batch_size=8, steps=range(100)):
    tokens = Tokens(out)
    # Two new ids, so that any tokenizer will do. BART's own has <mask> and <pad>.
    mask, pad, eos = tokens.tokenizer.vocab_size, tokens.tokenizer.vocab_size + 1, tokens.tokenizer.eos_id
    mixture = Mixture({"text": Denoising(Windows(tokens, length), mask_id=mask)}, batch_size=batch_size)

    size = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = BartConfig(
        vocab_size=pad + 1,
        d_model=32,
        max_position_embeddings=2 * length,
        pad_token_id=pad,
        eos_token_id=eos,
        decoder_start_token_id=eos,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in size.items()},
    )
    model = BartForConditionalGeneration(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for batch in DataLoader(mixture, batch_size=None, sampler=steps, num_workers=2):
        source, target = (
            [torch.from_numpy(item[key]) for item in batch.items] for key in ("source", "target")
        )
        source = pad_sequence(source, batch_first=True, padding_value=pad)
        loss = model(source, attention_mask=source != pad, labels=torch.stack(target)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    for loss in train(sys.argv[1]):
        print(f"{loss:.3f}")
