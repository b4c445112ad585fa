# This file is linted, but has not been run.
#
#   export SHUKEI_YAML=$PWD/shukei.yaml POSTGRES_PASSWORD=... RABBITMQ_PASSWORD=... MINIO_PASSWORD=...
#   docker compose -f deploy/compose.yaml up --detach
#
# The passwords go into URLs, so keep to letters and digits: `openssl rand -hex 24`.
name: shukei

x-shukei: &shukei
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  # Shukei drains for up to 20 seconds, and Docker would kill it after 10.
  stop_grace_period: 30s
  environment:
    SHUKEI_DATABASE: postgres://shukei:${POSTGRES_PASSWORD:?}@postgres/shukei
    SHUKEI_BROKER: amqp://shukei:${RABBITMQ_PASSWORD:?}@rabbitmq/shukei
    SHUKEI_STORAGE: s3://shukei/project
    AWS_ENDPOINT: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: shukei
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}
  volumes:
    - type: bind
      source: ${SHUKEI_YAML:?the absolute path of your shukei.yaml}
      target: /project/shukei.yaml
      read_only: true
  depends_on:
    postgres: {condition: service_healthy}
    rabbitmq: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

x-health: &health
  interval: 5s
  timeout: 10s
  start_period: 60s

services:
  api:
    <<: *shukei
    command: [serve, --roles, api, --linger, 5s]
    # It speaks plain HTTP, so only a TLS proxy on this host should reach it.
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/readyz"]

  # These three open no port to check. Docker restarts them if they exit.
  scheduler:
    <<: *shukei
    command: [serve, --roles, scheduler]

  worker:
    <<: *shukei
    command: [serve, --roles, worker]
    deploy:
      replicas: ${SHUKEI_WORKER_REPLICAS:-2}

  stream:
    <<: *shukei
    command: [serve, --roles, stream]

  postgres:
    image: postgres:15
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      POSTGRES_USER: shukei
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      # Over TCP, as the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, shukei]

  rabbitmq:
    image: rabbitmq:4.2
    # Its data is filed under the host's name, which would otherwise change with the container.
    hostname: rabbitmq
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      RABBITMQ_DEFAULT_USER: shukei
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?}
      RABBITMQ_DEFAULT_VHOST: shukei
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      <<: *health
      # As root, an early check could create an Erlang cookie that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]

  minio:
    image: &minio quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    command: [server, /data]
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      MINIO_ROOT_USER: shukei
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
    volumes: ["minio:/data"]
    healthcheck:
      <<: *health
      test: [CMD, mc, ready, local]

  bucket:
    image: *minio
    entrypoint: [mc, mb, --ignore-existing, store/shukei]
    environment:
      MC_HOST_store: http://shukei:${MINIO_PASSWORD:?}@minio:9000
    depends_on:
      minio: {condition: service_healthy}

volumes:
  postgres:
  rabbitmq:
  minio:
