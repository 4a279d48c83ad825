"""Real Dask workers, set up as dask-cuda does it: one for each GPU, which it sees first, with plug-ins."""

from distributed import LocalCluster

from .plugins import RMMSetup


class LocalCUDACluster(LocalCluster):
    def __init__(
        self,
        CUDA_VISIBLE_DEVICES,
        rmm_pool_size,
        rmm_managed_memory,
        rmm_allocator_external_lib_list,
        **kwargs,
    ):
        plugin = RMMSetup(rmm_pool_size, rmm_managed_memory, rmm_allocator_external_lib_list)
        super().__init__(n_workers=0, plugins={plugin}, **kwargs)
        for n, gpu in enumerate(CUDA_VISIBLE_DEVICES):
            visible = ",".join(CUDA_VISIBLE_DEVICES[n:] + CUDA_VISIBLE_DEVICES[:n])
            options = self.new_spec["options"] | {"env": {"CUDA_VISIBLE_DEVICES": visible}}
            self.worker_spec[gpu] = self.new_spec | {"options": options}
