"""The `pii` step."""
