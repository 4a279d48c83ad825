"""Train a text encoder on pairs from many data sets: python contrastive.py OUT...

Each record has a `query` and a `passage`. A batch comes from one data set, so that its other passages are
hard negatives.
"""

import sys
import zlib

import torch
from torch.nn import functional
from torch.utils.data import DataLoader

from shardwise.loader import Mixture, Records

BUCKETS = 1 << 14


def embed(model, texts):
    words = [[zlib.crc32(word.encode()) % BUCKETS for word in text.lower().split()] for text in texts]
    starts = torch.tensor([0, *map(len, words[:-1])]).cumsum(0)
    return functional.normalize(model(torch.tensor([word for text in words for word in text]), starts))


def train(outs, batch_size=64, steps=range(100)):
    """To resume, start `steps` later."""
    mixture = Mixture({str(out): Records(out) for out in outs}, batch_size=batch_size)
    model = torch.nn.EmbeddingBag(BUCKETS, 32)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for batch in DataLoader(mixture, batch_size=None, sampler=steps, num_workers=2):
        queries, passages = (
            embed(model, [item[key] for item in batch.items]) for key in ("query", "passage")
        )
        loss = functional.cross_entropy(10 * queries @ passages.T, torch.arange(batch_size))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield batch.source, loss.item()


if __name__ == "__main__":
    for source, loss in train(sys.argv[1:]):
        print(f"{loss:.3f} {source}")
