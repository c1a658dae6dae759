name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:  # also runs the slow tier

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  nox:
    name: ${{ matrix.sessions }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", sessions: lint types docs build asv_quick }
          - python: "3.11"
            sessions: ${{ github.event_name == 'workflow_dispatch' && 'full' || 'tests' }}
          - { python: "3.11", sessions: installs oldest }
          - { python: "3.12", sessions: gpu_host cuda12 }
          - { python: "3.15", sessions: newest }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install 'nox>=2025.2'
      - run: nox --error-on-missing-interpreters --sessions ${{ matrix.sessions }}
