#!/usr/bin/env bash
# Runs `ringkeeper dump snapshot` with the arguments of ZooKeeper's script of this name.

# shellcheck source=packaging/bin/zkEnv.sh
source "$(dirname "$(readlink -f "$0")")/zkEnv.sh" || exit 1

refuse() {
  printf '%s\n' "$@" >&2
  exit 2
}

data=() json=()
while [[ $1 == @(-d|-json) ]]; do
  if [[ $1 == -d ]]; then data=(--data); else json=(--ncdu); fi
  shift
done
if [[ $# != 1 || $1 == @(-h|--help) ]]; then
  refuse "USAGE: $0 [-d|-json] snapshot_file" \
    "       -d     show each znode's data, in base64" \
    "       -json  show the sizes, in the format that ncdu reads"
fi
[[ -e $1 ]] || refuse "File '$(realpath -ms -- "$1")' does not exist."
((${#data[@]} + ${#json[@]} < 2)) || refuse "Cannot specify both data dump (-d) and json mode (-json) in same call"
exec "$ringkeeper" dump snapshot "${data[@]}" "${json[@]}" -- "$1"
