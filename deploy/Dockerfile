# Build from the repository's root: docker build -f deploy/Dockerfile -t colonnade .
ARG BASE=python:3.11-slim-bookworm

FROM $BASE AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY common common
COPY services services
RUN python -m venv /opt/colonnade && /opt/colonnade/bin/pip install --no-cache-dir .

FROM $BASE
# A new volume takes the owner and mode of the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home --home-dir /tmp colonnade \
    && install -d -o colonnade -g colonnade -m 700 /srv/home /srv/cards
COPY --from=build /opt/colonnade /opt/colonnade
# The root file system is read-only, so compiled kernels are cached in /tmp.
ENV PATH=/opt/colonnade/bin:$PATH \
    COLONNADE_HOME=/srv/home \
    NUMBA_CACHE_DIR=/tmp/kernels
USER 10001
EXPOSE 7400
ENTRYPOINT ["colonnade"]
CMD ["serve"]
