# A task as benchmarks ship them: root, no sudo, a repository in /testbed, and tools that /root/.bashrc sets up.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update && apt-get install --yes --no-install-recommends git && apt-get clean && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1500 --groups staff alice && mkdir -p /opt/task/bin /home/gem /root/tools \
    && printf '#!/bin/sh\necho "task tool"\n' >/opt/task/bin/task-tool && chmod +x /opt/task/bin/task-tool \
    && printf '#!/bin/sh\necho "home tool"\n' >/root/tools/home-tool && chmod +x /root/tools/home-tool \
    && echo 'export PATH=/root/tools:$PATH' >>/root/.bashrc && echo 'from the image' >/home/gem/note
WORKDIR /testbed
RUN echo 'add() { echo $(($1 - $2)); }' >calc.sh \
    && printf '#!/bin/sh\n. ./calc.sh\ntest "$(add 2 3)" = 5 && echo passed\n' >run-tests && chmod +x run-tests \
    && git init --quiet && git add . && git -c user.name=Task -c user.email=task@example.com commit --quiet -m Start
ENV PATH=/opt/task/bin:/usr/sbin:/usr/bin:/sbin:/bin TASK=root
CMD ["bash"]
