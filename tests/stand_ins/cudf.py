"""pandas, under cuDF's name."""

from pandas import DataFrame  # noqa: F401
