name: engines

# vLLM and SGLang each ship a release every few weeks. This says when the newest needs a change in the hook.
on:
  schedule:
    - cron: "17 3 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    strategy:
      fail-fast: false
      matrix:
        target: [test-releases RELEASES=newest, test-sglang-releases SGLANG_RELEASES=newest]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      WARMSTART_REQUIRE_ALL: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make ${{ matrix.target }}
