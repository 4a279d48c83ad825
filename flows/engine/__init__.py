"""The loop that runs a stage: it reuses cached work, cuts the rest into shards and survives deaths."""
