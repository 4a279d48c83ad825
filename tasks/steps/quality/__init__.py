"""The `quality` step."""
