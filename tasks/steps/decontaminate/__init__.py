"""The `decontaminate` step."""
