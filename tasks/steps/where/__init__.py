"""The `where` step, which keeps the records whose fields meet a condition."""
