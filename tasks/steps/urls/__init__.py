"""The `urls` step."""
