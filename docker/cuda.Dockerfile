# From the repository's root: docker build -f docker/cuda.Dockerfile -t shardwise:cuda .
# Run it with --gpus all. The wheels bring CUDA's libraries, and the host brings the driver.
FROM python:3.11-slim-bookworm

# For a card older than Turing, or a driver that lacks CUDA 13: --build-arg EXTRAS=cuda12,semantic,html,postgres
ARG EXTRAS=cuda13,semantic,html,postgres
# RAPIDS pins its own Dask, Numba and Arrow, so each CUDA has its own constraints. `make pin-cuda` writes them.
RUN --mount=type=bind,target=/src,rw \
    case "${EXTRAS}" in *cuda12*) pins=cuda12 ;; *) pins=cuda13 ;; esac \
    && pip install --no-cache-dir --only-binary :all: \
        --constraint "/src/docker/constraints-${pins}.txt" "/src[${EXTRAS}]" \
    && useradd --create-home --uid 1000 shardwise \
    && install --directory --owner shardwise /data

# Numba and Prefect would write beside their code, which this user cannot.
ENV NUMBA_CACHE_DIR=/home/shardwise/.cache/numba \
    PREFECT_UI_STATIC_DIRECTORY=/home/shardwise/.cache/prefect-ui \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /data
# Compiled once here, not in every new container.
RUN python -c "import shardwise.flows.preload"

CMD ["shardwise", "--help"]
