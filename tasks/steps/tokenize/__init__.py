"""The `tokenize` step, which turns data files into token files."""
