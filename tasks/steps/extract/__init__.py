"""The `extract` step: the main text of web pages."""
