# Further chart values for `make test-nodes`.
sandbox: {gvisor: true}
