"""The kinds of table that `curate_table` takes."""

import pyarrow as pa


def as_kind(kind, records):
    if kind == "list":
        return records
    table = pa.Table.from_struct_array(pa.array(records))
    if kind == "pandas":
        import pandas as pd

        return pd.DataFrame(table.to_pylist())
    if kind == "polars":
        import polars as pl

        return pl.from_arrow(table)
    if kind == "datasets":
        import datasets

        return datasets.Dataset(table)
    return table


def as_records(table):
    if isinstance(table, list):
        return table
    if hasattr(table, "iloc"):
        return table.astype(object).where(table.notna(), None).to_dict("records")
    method = next(name for name in ("to_pylist", "to_dicts", "to_list") if hasattr(table, name))
    return getattr(table, method)()


KINDS = ["list", "arrow", "pandas", "polars", "datasets"]
