"""The `passages` step, which cuts the lines that repeat an earlier record's."""
