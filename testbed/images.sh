#!/bin/bash
# images.sh DIR [SOURCE TAG]: build the product's image and the tests' engine image, as DIR/warmstart.tar and
# DIR/engine.tar. With SOURCE, the product's image is built from that checkout, under that tag.
# With the Debian root that `setup.sh base` makes, buildah needs no registry. Otherwise Docker builds them.
set -euo pipefail
here=$(dirname "$(realpath "$0")") out=$(realpath -m "$1")
root=$(dirname "$here") dev=${WARMSTART_DEV:-$HOME/.cache/warmstart-dev}
source=${2:-$root} tag=${3:-1}
mkdir -p "$out"; rm -f "$out"/{warmstart,engine}.tar

if [[ -f $dev/base.done ]] && command -v buildah >/dev/null; then
  b() { buildah --root "$dev/buildah" --runroot "$dev/buildah-run" "$@"; }
  if ! b inspect --type image localhost/base:1 &>/dev/null; then
    scratch=$(b from scratch); b add -q "$scratch" "$dev/base" /; b commit -q --rm "$scratch" localhost/base:1
  fi
  options=(--isolation chroot --layers --pull-never --format docker)
  for file in /etc/ssl/certs/ca-certificates.crt /etc/pip.conf; do [[ ! -f $file ]] || options+=(-v "$file:$file:ro"); done
  b bud "${options[@]}" --build-arg BASE=localhost/base:1 -t "localhost/warmstart:$tag" "$source"
  b bud "${options[@]}" --build-arg BASE=localhost/base:1 -t localhost/engine:1 -f "$here/engine.Dockerfile" "$root/harness/programs"
  for i in "warmstart:$tag" engine:1; do b push -q "localhost/$i" "docker-archive:$out/${i%:*}.tar:localhost/$i"; done
  b rmi --prune >/dev/null
else
  docker build -t "localhost/warmstart:$tag" "$source"
  docker build -t localhost/engine:1 -f "$here/engine.Dockerfile" "$root/harness/programs"
  for i in "warmstart:$tag" engine:1; do docker save -o "$out/${i%:*}.tar" "localhost/$i"; done
fi
