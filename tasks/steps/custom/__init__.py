"""The `custom` step."""
