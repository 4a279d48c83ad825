"""`curate_table`: the stages of a run, in the calling process, on a table that is in memory."""
