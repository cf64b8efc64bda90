#!/bin/bash
# store-image.sh OUT.tar NAME: conda-forge's SeaweedFS on the base that images.sh made, as an image of that name.
# It stands in for SeaweedFS's own image, in the test of the upgrade from a release that ran it.
set -euo pipefail
dev=${WARMSTART_DEV:-$HOME/.cache/warmstart-dev}
b() { buildah --root "$dev/buildah" --runroot "$dev/buildah-run" "$@"; }
container=$(b from --pull-never localhost/base:1)
b copy -q "$container" "$(realpath "$dev/tools/bin/weed")" /usr/bin/weed
b commit -q --rm --format docker "$container" "docker-archive:$1:$2"
