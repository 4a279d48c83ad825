"""The `language` step."""
