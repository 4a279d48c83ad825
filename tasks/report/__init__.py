"""The stage that gathers the statistics and examples for the report."""
