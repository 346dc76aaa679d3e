# An image for `stampede attack` and `stampede report`, such as the shards of a Kubernetes Job use.
#
#   make build && docker build --tag stampede:0.1.0 .
#
# The binary must be for Linux, and the base needs a glibc at least as new as its builder's.
# This one has public certificate authorities, and a shell and curl for --trigger.
ARG BASE_IMAGE=buildpack-deps:trixie-curl
FROM ${BASE_IMAGE}

COPY target/release/stampede /usr/local/bin/stampede
# A number, so that Kubernetes can tell that it is not root.
USER 65534:65534
WORKDIR /tmp
ENTRYPOINT ["/usr/local/bin/stampede"]
CMD ["--help"]
