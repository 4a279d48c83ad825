"""Matching: find each record's twin, the earliest kept record that it duplicates, in bounded memory.

`band` turns signatures into sorted keys, `bucket` groups one range of keys and verifies the small
groups, and `settle` walks the result in input order. Each stage is run only if the next one needs it.
"""
