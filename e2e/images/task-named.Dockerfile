# A task with a named USER who has further groups and files in its home, and a repository that belongs to root.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update && apt-get install --yes --no-install-recommends git && apt-get clean && rm -rf /var/lib/apt/lists/*
RUN groupadd --gid 2001 builders && groupadd --gid 2002 testers \
    && useradd --create-home --uid 1234 --groups builders,testers dev \
    && install -d -g builders -m 0770 /srv/builds && install -o dev -g dev -m 0600 /etc/debian_version /home/dev/settings
WORKDIR /testbed
RUN echo 'add() { echo $(($1 - $2)); }' >calc.sh \
    && printf '#!/bin/sh\n. ./calc.sh\ntest "$(add 2 3)" = 5 && echo passed\n' >run-tests && chmod +x run-tests \
    && git init --quiet && git add . && git -c user.name=Task -c user.email=task@example.com commit --quiet -m Start
ENV TASK=named
USER dev
CMD ["bash"]
