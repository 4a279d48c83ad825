"""The output folder and the formats of its files."""
