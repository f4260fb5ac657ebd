# The arbiter on a host of its own. It holds no data.
# docs/operator.md and docs/deployment.md give the set-up.
name: colonnade-arbiter

services:
  node:
    extends: { file: common.yml, service: node }
    restart: unless-stopped
    ports:
      - "7400:7400"
    volumes:
      - home:/srv/home
      - ${COLONNADE_FILES:?name the folder that holds the cards}:/srv/files:ro

volumes:
  home:
