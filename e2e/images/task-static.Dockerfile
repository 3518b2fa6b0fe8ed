# One static program and nothing else: no shell on the PATH, no /etc, no /tmp, and a WORKDIR that does not exist.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends busybox-static \
    && install -D /bin/busybox /image/app/busybox && mkdir /image/testbed
WORKDIR /image/testbed
RUN echo 'add() { echo $(($1 - $2)); }' >calc.sh \
    && printf '. ./calc.sh\ntest "$(add 2 3)" = 5 && echo passed\n' >run-tests && cp -a . /image/original

FROM scratch
COPY --from=build /image/ /
ENV PATH=/app TASK=static
WORKDIR /work
ENTRYPOINT ["/app/busybox"]
