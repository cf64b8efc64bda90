#!/bin/bash
# sglang-sources.sh DIR: keep the Python files of some official wheels of SGLang, as DIR/VERSION/sglang.
# It numbers its feature releases by their third part. So this takes the last four of those, and the last release of each
# of the last four series X.Y. With SGLANG_RELEASES=newest it takes the newest release alone.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/wheel-sources.sh"

all=$(releases sglang)
if [[ ${SGLANG_RELEASES:-} == newest ]]; then
  keep sglang "$1" "${all%%$'\n'*}"
else
  keep sglang "$1" $(awk -F. '!feature[$1 "." $2 "." $3]++ && ++features <= 4; !series[$1 "." $2]++ && ++count <= 4' <<<"$all")
fi
