# The images that sandboxes run: the targets `sandbox-slim`, `sandbox` and `e2b`. The context is this folder.
# Layers go from what changes least to what changes most, so that a new agent moves only the last one.
ARG BASE_IMAGE=debian:bookworm-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
ARG AGENT_IMAGE=sandyard/agent
# Which of E2B's templates the target `e2b` builds: e2b-base, e2b-code-interpreter or e2b-desktop.
ARG E2B_TEMPLATE=e2b-base

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BASE_IMAGE} AS slim-packages
ENV HOME=/home/gem USER=gem SHELL=/bin/bash LANG=C.UTF-8 NODE_PATH=/home/gem/.local/lib/node_modules \
    PATH=/home/gem/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/conda/bin
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/sandyard-agent"]
COPY --from=micromamba /bin/micromamba /usr/local/bin/micromamba
COPY install-packages packages/slim.* /usr/src/sandyard/
RUN --mount=type=secret,id=ca cd /usr/src/sandyard && ./install-packages slim.apt slim.conda slim.pip

FROM slim-packages AS full-packages
COPY packages/full.apt /usr/src/sandyard/
RUN --mount=type=secret,id=ca cd /usr/src/sandyard && ./install-packages full.apt
COPY packages/full.conda packages/full.pip /usr/src/sandyard/
RUN --mount=type=secret,id=ca cd /usr/src/sandyard && ./install-packages full.conda full.pip
COPY packages/extra.* /usr/src/sandyard/
RUN --mount=type=secret,id=ca cd /usr/src/sandyard && ./install-packages extra.apt extra.pip

FROM slim-packages AS slim
COPY configure /usr/src/sandyard/
RUN HOME=/root /usr/src/sandyard/configure
WORKDIR /home/gem
USER 1000:1000

FROM full-packages AS full
COPY configure /usr/src/sandyard/
RUN HOME=/root /usr/src/sandyard/configure
WORKDIR /home/gem
USER 1000:1000

FROM ${AGENT_IMAGE} AS agent

FROM slim AS sandbox-slim
COPY --from=agent /sandyard-agent /usr/local/bin/sandyard-agent

FROM full AS sandbox
COPY rootfs/ /
COPY --from=agent /sandyard-agent /usr/local/bin/sandyard-agent

# E2B's templates are small layers on the two images above.
FROM slim AS e2b-base

FROM full AS e2b-code-interpreter
USER root
COPY packages/e2b-code-interpreter.pip /usr/src/sandyard/
RUN --mount=type=secret,id=ca cd /usr/src/sandyard && ./install-packages e2b-code-interpreter.pip
COPY rootfs/ /
ENV SANDYARD_KERNEL_USER=root

FROM full AS e2b-desktop
USER root
COPY packages/e2b-desktop.apt /usr/src/sandyard/
RUN --mount=type=secret,id=ca cd /usr/src/sandyard && ./install-packages e2b-desktop.apt

FROM ${E2B_TEMPLATE} AS e2b
USER root
COPY configure-e2b /usr/src/sandyard/
RUN cd / && /usr/src/sandyard/configure-e2b
ENV HOME=/home/user SANDYARD_HOME=/home/user USER=user NODE_PATH=/usr/local/lib/node_modules \
    PATH=/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/conda/bin
WORKDIR /home/user
USER 1000:1000
COPY --from=agent /sandyard-agent /usr/local/bin/sandyard-agent
