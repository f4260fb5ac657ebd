# A participant on a host of its own. It only dials out, so it publishes no port.
# docs/operator.md and docs/deployment.md give the set-up.
name: colonnade-participant

services:
  node:
    extends: { file: common.yml, service: node }
    restart: unless-stopped
    volumes:
      - home:/srv/home
      - ${COLONNADE_FILES:?name the folder that holds the data and the cards}:/srv/files:ro

volumes:
  home:
