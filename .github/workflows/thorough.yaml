name: thorough

# The long tail of the tests, which `ci` leaves out to stay quick.
on:
  schedule:
    - cron: "43 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-all:
    # The test cluster needs root and cgroup v1. Name such a runner in the repository variable CI_RUNNER.
    runs-on: ${{ vars.CI_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # A test runs the previous release's code.
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo env "PATH=$PATH" WARMSTART_REQUIRE_ALL=1 make test-all
