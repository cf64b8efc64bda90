# Functions for the scripts that fetch an engine's sources.
pip=${PIP:-pip}
wheel=(--only-binary=:all: --python-version 3.12 --platform manylinux1_x86_64)
for glibc in {17..39}; do wheel+=(--platform "manylinux_2_${glibc}_x86_64"); done

releases() { # PACKAGE: its releases, newest first.
  "$pip" index versions "${wheel[@]}" "$1" | sed -n 's/^Available versions: //p' | tr -s ', ' '\n' | sort -rV | grep . ||
    { echo "pip lists no release of $1" >&2; return 1; }
}

keep() { # PACKAGE DIR VERSION...: unpack the Python files of each release that DIR lacks.
  local package=$1 dir version; dir=$(realpath -m "$2"); shift 2
  for version; do
    [[ -d $dir/$version ]] && continue
    rm -rf "$dir/.draft"
    "$pip" download -q --no-deps --no-cache-dir "${wheel[@]}" -d "$dir/.draft" "$package==$version"
    unzip -q "$dir"/.draft/*.whl "$package/*.py" -d "$dir/.draft/source"
    mv "$dir/.draft/source" "$dir/$version"
  done
  rm -rf "$dir/.draft"
}
