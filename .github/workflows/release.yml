# Publishes the image, the chart and static binaries for a tag. Every step is a target of the Makefile.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  CARGO_TARGET_DIR: ${{ github.workspace }}/target
  TAG: ${{ github.ref_name }}
  REGISTRY: ghcr.io/${{ github.repository_owner }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, targets: release}
          - {runner: ubuntu-24.04-arm, targets: release-binary}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: make ${{ matrix.targets }}
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.runner }}", path: target/dist, if-no-files-found: error}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with: {path: target/dist, merge-multiple: true}
      # skopeo and Helm both read Docker's stored login.
      - run: docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: make publish
