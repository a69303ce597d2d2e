# A whole farm on one machine. `./up` writes the secrets to .env and starts it.
name: stenofarm

x-settings: &settings
  STENOFARM_DATABASE_URL: postgresql://stenofarm:${DATABASE_PASSWORD:?run ./up}@postgres:5432/stenofarm
  STENOFARM_BROKER_URL: redis://:${BROKER_PASSWORD:?run ./up}@valkey:6379/0
  STENOFARM_S3_URL: http://store:3900
  STENOFARM_S3_PUBLIC_URL: ${STENOFARM_S3_PUBLIC_URL:-http://${PUBLISH_ON:-127.0.0.1}:${STORE_PORT:-8301}}

x-part: &part
  # Every setting in .env reaches every part.
  env_file: .env
  environment: *settings
  init: true
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    valkey: {condition: service_started}

x-image: &image
  context: ../..
  dockerfile: infra/images/Dockerfile
  target: api

x-worker: &worker
  <<: *part
  volumes: [models:/home/stenofarm/.cache]
  stop_grace_period: 15m

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, max_connections=300, -c, jit=off]
    environment:
      POSTGRES_USER: stenofarm
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?run ./up}
    volumes: [database:/var/lib/postgresql]
    shm_size: 256m
    restart: unless-stopped
    healthcheck:
      # By TCP, since the server that creates the database answers on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, stenofarm]
      interval: 5s
      start_period: 2m

  valkey:
    image: valkey/valkey:9
    # Postgres can replace every message, so nothing is kept on disk.
    command: [valkey-server, --save, "", --requirepass, "${BROKER_PASSWORD:?run ./up}"]
    restart: unless-stopped

  store:
    build: store
    environment:
      ACCESS_KEY: ${STENOFARM_S3_ACCESS_KEY:?run ./up}
      SECRET_KEY: ${STENOFARM_S3_SECRET_KEY:?run ./up}
      GARAGE_RPC_SECRET: ${GARAGE_RPC_SECRET:?run ./up}
      RUST_LOG: warn
    # Clients send large files straight to the store.
    ports: ["${PUBLISH_ON:-127.0.0.1}:${STORE_PORT:-8301}:3900"]
    volumes: [objects:/store]
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, test -e configured && garage status]
      interval: 5s
      start_period: 2m

  migrate:
    <<: *part
    build: *image
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      store: {condition: service_healthy}

  api:
    <<: *part
    build: *image
    command: [api, --host, 0.0.0.0]
    ports: ["${PUBLISH_ON:-127.0.0.1}:${API_PORT:-8300}:8300"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8300/readyz')"]
      interval: 10s
      start_period: 1m

  # With the prepare, diarize, reduce and deliver workers.
  dispatcher:
    <<: *worker
    build: *image
    command: [dispatcher]

  cpu-worker:
    <<: *worker
    build: {<<: *image, target: cpu}
    command: [worker]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      <<: *image
      target: gpu
      args: [GPU_BASE]
    command: [worker]
    shm_size: 8g
    # For another vendor, replace this with `devices` and `group_add`.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  database:
  objects:
  models:
