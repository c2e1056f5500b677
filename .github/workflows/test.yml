name: Test

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1"
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The install scripts expect Debian and root. Privileges let the tests make namespaces and run podman.
    container:
      image: docker.io/library/rust:1.95-bookworm
      options: --privileged --volume /var/lib/containers
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Add what the image lacks
        run: |
          rustup component add clippy rustfmt
          apt-get update --quiet
          apt-get install --quiet --yes --no-install-recommends iproute2 procps python3-venv
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - name: Images, Kubernetes, real agents and the browser
        if: github.event_name != 'pull_request'
        run: .ci/full
