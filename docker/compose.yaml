# Shardwise for a team, on one machine. docs/deployment.md says how to make the three passwords.
name: shardwise

x-shardwise: &shardwise
  image: shardwise
  pull_policy: never  # The service `prefect` builds it. It must not come from a registry.
  init: true
  restart: unless-stopped

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: shardwise
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in docker/.env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: shardwise
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shardwise]
      interval: 5s
      retries: 24

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    # Only the S3 API checks keys, so the other parts listen inside the container alone.
    command: >-
      server -dir=/data -ip=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -volume.max=0 -master.volumeSizeLimitMB=1024
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]

  prefect:
    <<: *shardwise
    build: {context: .., dockerfile: docker/cpu.Dockerfile}
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_API_AUTH_STRING: team:${PREFECT_PASSWORD:?set it in docker/.env}
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: shardwise
      PREFECT_SERVER_DATABASE_USER: shardwise
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      PREFECT_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 10s
      retries: 18

  # Whoever reaches the scheduler can run code on the workers, so its port is not published.
  scheduler:
    <<: *shardwise
    command: dask scheduler --port 8786 --no-dashboard

  worker:
    <<: *shardwise
    command: dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit ${WORKER_MEMORY:-2GB} --no-dashboard
    environment:
      <<: *s3-client
      # A paused worker never resumes. One that passes its limit is restarted, and its shard is halved.
      DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE: "False"
      DASK_DISTRIBUTED__WORKER__MEMORY__SPILL: "False"
      DASK_DISTRIBUTED__WORKER__MEMORY__TARGET: "False"
      ARROW_DEFAULT_MEMORY_POOL: system
    deploy: {replicas: 2}
    depends_on: [scheduler, s3]

  serve:
    <<: *shardwise
    command: [shardwise, serve, nightly.yaml, --cron, "${CRON:-0 2 * * *}", --timezone, "${TIMEZONE:-UTC}"]
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: team:${PREFECT_PASSWORD:?set it in docker/.env}
      PREFECT_UI_URL: http://127.0.0.1:4200
    volumes: [./nightly.yaml:/data/nightly.yaml:ro]
    stop_grace_period: 45s
    depends_on:
      prefect: {condition: service_healthy}
      worker: {condition: service_started}

volumes:
  postgres:
  s3:
