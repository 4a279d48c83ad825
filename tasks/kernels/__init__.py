"""Arrays in, arrays out. Nothing here imports the rest of Shardwise, Prefect or Dask."""
