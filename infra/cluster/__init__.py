"""The processes of a run: the Prefect server, the Dask cluster, and the tasks on its workers."""
