# Tests every change, and publishes a release for a tag such as v0.1.0.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  # A host and a path, such as registry.example.com/team.
  RELEASE_REGISTRY: ${{ vars.RELEASE_REGISTRY }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: sudo -E env "PATH=$PATH" .ci/run

  build:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: ./.github/actions/prepare
      - run: sudo -E env "PATH=$PATH" make test-release "RELEASE_REGISTRY=${RELEASE_REGISTRY:?}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          compression-level: 0

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
      REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
    steps:
      - uses: actions/download-artifact@v4
      - name: Gather both architectures
        run: |
          mv ubuntu-24.04 dist
          mv ubuntu-24.04-arm/*-arm64.tar.gz dist/
          cd dist
          rm SHA256SUMS
          sha256sum -- * >../SHA256SUMS
          mv ../SHA256SUMS .
      - name: Push the images and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          docker login "${RELEASE_REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          for name in operator agent sandbox-slim sandbox e2b-base e2b-code-interpreter e2b-desktop; do
            for architecture in amd64 arm64; do
              image=$(docker load --input "dist/image-$name-$version-$architecture.tar.gz" | sed -n 's/^Loaded image: //p')
              docker tag "$image" "$image-$architecture"
              docker push "$image-$architecture"
              docker rmi "$image" "$image-$architecture"
            done
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          helm push "dist/sandyard-$version.tgz" "oci://$RELEASE_REGISTRY/charts"
      - name: Publish the release
        run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
