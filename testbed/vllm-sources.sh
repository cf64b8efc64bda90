#!/bin/bash
# vllm-sources.sh DIR: keep the Python files of the official wheel of each minor release from 0.11 on, as DIR/VERSION/vllm.
# Of a minor release it takes the last patch. With VLLM_RELEASES=newest it takes the newest release alone.
set -euo pipefail
dir=$(realpath -m "$1") pip=${PIP:-pip}
wheel=(--only-binary=:all: --python-version 3.12 --platform manylinux1_x86_64)
for glibc in {17..39}; do wheel+=(--platform "manylinux_2_${glibc}_x86_64"); done

versions=$("$pip" index versions "${wheel[@]}" vllm | sed -n 's/^Available versions: //p' | tr -s ', ' '\n' |
  sort -rV | awk -F. '($1 > 0 || $2 >= 11) && !seen[$1 "." $2]++')
[[ $versions ]] || { echo "pip lists no release of vllm" >&2; exit 1; }
[[ ${VLLM_RELEASES:-} == newest ]] && versions=${versions%%$'\n'*}

for version in $versions; do
  [[ -d $dir/$version ]] && continue
  rm -rf "$dir/.draft"
  "$pip" download -q --no-deps --no-cache-dir "${wheel[@]}" -d "$dir/.draft" "vllm==$version"
  unzip -q "$dir"/.draft/*.whl 'vllm/*.py' -d "$dir/.draft/source"
  mv "$dir/.draft/source" "$dir/$version"
done
rm -rf "$dir/.draft"
