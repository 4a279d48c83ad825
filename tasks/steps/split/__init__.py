"""The `split` step."""
