import os

from distributed import WorkerPlugin


class RMMSetup(WorkerPlugin):
    def __init__(self, pool_size=None, managed_memory=False, libraries=()):
        self.pool_size, self.managed_memory, self.libraries = pool_size, managed_memory, libraries

    def setup(self, worker):
        if os.environ.get("STAND_IN_FAULT") == "driver":
            raise RuntimeError("CUDA driver version is insufficient for CUDA runtime version")
