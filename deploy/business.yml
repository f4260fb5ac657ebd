# A business node on a host of its own.
# docs/operator.md and docs/deployment.md give the set-up.
name: colonnade-business

services:
  node:
    extends: { file: common.yml, service: node }
    restart: unless-stopped
    ports:
      - "7400:7400"
    volumes:
      - home:/srv/home
      - ${COLONNADE_FILES:?name the folder that holds the data and the cards}:/srv/files:ro

volumes:
  home:
