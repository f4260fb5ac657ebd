# The demo: `docker compose up` starts three nodes, and a client that runs jobs on them.
# Each key is made in its own volume and stays there. Only cards pass through the shared one.
name: colonnade-demo

services:
  arbiter:
    extends: &node { file: deploy/common.yml, service: node }
    entrypoint: &script [sh, /srv/demo.sh]
    command: [arbiter]
    # Docker passes the host's proxy settings into containers.
    environment: &direct { no_grpc_proxy: "arbiter,bank" }
    volumes:
      - arbiter:/srv/home
      - &cards cards:/srv/cards
      - &demo ./deploy/demo.sh:/srv/demo.sh:ro

  bank:
    extends: *node
    entrypoint: *script
    command: [bank]
    environment: *direct
    volumes: ["bank:/srv/home", *cards, *demo]

  telco:
    extends: *node
    entrypoint: *script
    command: [telco]
    environment: *direct
    volumes: ["telco:/srv/home", *cards, *demo]

  analyst:
    extends: { file: deploy/common.yml, service: container }
    entrypoint: *script
    command: [analyst]
    environment: *direct
    volumes: ["analyst:/srv/home", *cards, *demo]
    depends_on:
      arbiter: &healthy { condition: service_healthy }
      bank: *healthy
      telco: *healthy

volumes:
  arbiter:
  bank:
  telco:
  analyst:
  cards:
