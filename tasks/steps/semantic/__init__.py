"""Semantic matching: find each record's earliest kept twin among embeddings, in bounded memory.

`embed` (or `ready`, inside the scan) stores a vector for each record, `cluster` lists the records near each
centroid, `compare` links similar records inside each cluster, and `settle` walks the links in input order.
The driver imports these modules, so they import torch only inside a task. `encoder` is the exception.
"""
