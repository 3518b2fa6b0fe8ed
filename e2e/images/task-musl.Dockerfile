# Like Alpine: musl is the only C library, and there is busybox's sh but no bash and no git.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends busybox-static musl \
    && install -D /bin/busybox /image/bin/busybox && install -d -m 1777 /image/tmp \
    && for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "/image/bin/$applet"; done \
    && install -d /image/lib /image/etc /image/testbed /image/usr/src && cp -L /lib/ld-musl-* /image/lib/ \
    && ln -s "/lib/$(basename /lib/ld-musl-*)" /image/bin/ldd && install -d -m 0700 /image/root \
    && echo 'root:x:0:0:root:/root:/bin/sh' >/image/etc/passwd && echo 'root:x:0:' >/image/etc/group
WORKDIR /image/testbed
RUN echo 'add() { echo $(($1 - $2)); }' >calc.sh \
    && printf '#!/bin/sh\n. ./calc.sh\ntest "$(add 2 3)" = 5 && echo passed\n' >run-tests && chmod +x run-tests \
    && cp -a . /image/usr/src/testbed

FROM scratch
COPY --from=build /image/ /
ENV PATH=/bin TASK=musl
WORKDIR /testbed
CMD ["sh"]
