#!/bin/bash
# vllm-sources.sh DIR: keep the Python files of the official wheel of each minor release from 0.11 on, as DIR/VERSION/vllm.
# Of a minor release it takes the last patch. With VLLM_RELEASES=newest it takes the newest release alone.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/wheel-sources.sh"

versions=$(releases vllm | awk -F. '($1 > 0 || $2 >= 11) && !seen[$1 "." $2]++')
[[ ${VLLM_RELEASES:-} == newest ]] && versions=${versions%%$'\n'*}
keep vllm "$1" $versions
