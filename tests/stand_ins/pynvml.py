"""NVIDIA's driver, with as many GPUs as STAND_IN_GPUS says. Unset, there is no driver."""

import os


class NVMLError(Exception):
    pass


# Dask asks too, and expects these.
NVMLError_LibraryNotFound = NVMLError_DriverNotLoaded = NVMLError_Unknown = NVMLError


def nvmlInit():
    if "STAND_IN_GPUS" not in os.environ:
        raise NVMLError("Driver Not Loaded")


def nvmlDeviceGetCount():
    return int(os.environ["STAND_IN_GPUS"])


def nvmlShutdown():
    pass
