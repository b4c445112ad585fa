# This file is linted, but has not been run.
# From the repository's root: docker build -f deploy/Dockerfile -t shukei .
# Debian drops superseded package versions, so pinning them would break the build.
# hadolint global ignore=DL3008

FROM rust:1.100-slim-bookworm AS build
# The Kafka client compiles librdkafka, and the Pulsar client needs protoc.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libssl-dev make pkg-config protobuf-compiler zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --features kafka,pulsar \
    && cp target/release/shukei /usr/local/bin/

FROM debian:bookworm-slim
# curl is for health checks. /project must be writable, as scratch files go in /project/.shukei.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --no-log-init --uid 10001 --user-group --home-dir /project shukei \
    && install -d -o shukei -g shukei /project
COPY --from=build /usr/local/bin/shukei /usr/local/bin/
USER 10001
WORKDIR /project
# Without PORT the API listens on loopback, which nothing outside the container can reach.
ENV PORT=8080
EXPOSE 8080
ENTRYPOINT ["shukei"]
CMD ["serve"]
