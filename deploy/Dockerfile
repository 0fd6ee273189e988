# An image for every pod of a cluster. From the root of the clone:
#
#   docker build -f deploy/Dockerfile -t ksect:0.1.0 .
#
# Trials run in this image, so add what your test needs, or build on your own with BASE.
ARG BASE=python:3.11-slim
FROM ${BASE}

# git applies patches; KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git wget \
    && rm -rf /var/lib/apt/lists/*

# Keep rayVersion in the manifests equal to this.
ARG RAY=2.61.0
ARG TORCH=torch
RUN pip install --no-cache-dir "${TORCH}" "ray[default]==${RAY}"
COPY . /opt/ksect
RUN pip install --no-cache-dir /opt/ksect

# With that file in its home, the head does not probe cloud metadata addresses.
RUN useradd --create-home --uid 10001 ksect \
    && echo '{}' >/home/ksect/ray_bootstrap_config.yaml
ENV HOME=/home/ksect \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=""
USER 10001
WORKDIR /home/ksect
CMD ["ksect", "--help"]
