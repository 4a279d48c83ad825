"""The real `from_cudf` only passes its arguments to `from_pandas`, too."""

from dask.dataframe import from_pandas as from_cudf  # noqa: F401
