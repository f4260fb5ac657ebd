# What every container shares. The other compose files extend it.
services:
  container:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - /tmp # For the compiled kernels, as the root is read-only.

  node:
    extends: container
    command: [serve]
    stop_grace_period: 70s # A node gives running jobs 60 s to finish.
    healthcheck:
      test: [CMD, colonnade, health]
      interval: 15s
      timeout: 10s
      start_period: 60s
      retries: 3
