# A task whose USER is a number that /etc/passwd lacks, with a repository that belongs to root.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update && apt-get install --yes --no-install-recommends git && apt-get clean && rm -rf /var/lib/apt/lists/*
WORKDIR /testbed
RUN echo 'add() { echo $(($1 - $2)); }' >calc.sh \
    && printf '#!/bin/sh\n. ./calc.sh\ntest "$(add 2 3)" = 5 && echo passed\n' >run-tests && chmod +x run-tests \
    && git init --quiet && git add . && git -c user.name=Task -c user.email=task@example.com commit --quiet -m Start
ENV TASK=numeric
USER 4321
CMD ["bash"]
