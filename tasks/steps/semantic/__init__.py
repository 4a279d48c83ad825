"""Semantic matching: find each record's earliest kept twin among embeddings, in bounded memory.

`embed` stores a vector for each record. Instead, `ready` takes them from a field during the scan, and `given`
from a caller's array. Then `cluster` lists the records near each centroid, `compare` links similar records
inside each cluster, and `settle` walks the links in input order.

The driver imports these modules, so they import torch only inside a task. The exceptions are `encoder` and
`gpu_checks`, which only workers import.
"""
