# From the repository's root: docker build -f docker/cpu.Dockerfile -t shardwise .
FROM python:3.11-slim-bookworm

ARG EXTRAS=html,postgres
RUN --mount=type=bind,target=/src,rw \
    pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]" \
    && useradd --create-home --uid 1000 shardwise \
    && install --directory --owner shardwise /data

# Numba and Prefect would write beside their code, which this user cannot.
ENV NUMBA_CACHE_DIR=/home/shardwise/.cache/numba \
    PREFECT_UI_STATIC_DIRECTORY=/home/shardwise/.cache/prefect-ui \
    PYTHONUNBUFFERED=1
USER 1000
WORKDIR /data
# Compiled once here, not in every new container.
RUN python -c "import shardwise.flows.preload"

CMD ["shardwise", "--help"]
