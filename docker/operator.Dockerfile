# The controller, the ingress, the store and the egress gateway, in one static binary.
# The context is a folder that holds the built binary.
ARG BASE_IMAGE=debian:bookworm-slim

# The store checks a bucket's certificate against these, and the gateway those of the hosts that it adds headers for.
FROM ${BASE_IMAGE} AS certificates
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates

FROM scratch
COPY --from=certificates /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENTRYPOINT ["/sandyard-operator"]
COPY sandyard-operator /sandyard-operator
