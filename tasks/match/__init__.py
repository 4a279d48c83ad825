"""Matching: find each record's twin, the earliest kept record that it duplicates, in bounded memory.

`duplicates.py` has the order of the stages. Between them, rows move through sorted files (`tasks/sort`).
"""
