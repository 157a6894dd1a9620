#!/usr/bin/env bash
# Runs `ringkeeper purge` with the arguments and exit statuses of ZooKeeper's script of this name.

# shellcheck source=packaging/bin/zkEnv.sh
source "$(dirname "$(readlink -f "$0")")/zkEnv.sh" || exit 1

usage() {
  echo "Usage: $0 [--config <conf-dir>] [<dataDir>] -n <count>"
  echo "Keeps the newest <count> snapshots, at least 3, and the logs that they need. The server may be running."
  exit "$1"
}

[[ $1 == @(-h|--help) ]] && usage 0
config=$(config_file "")
if [[ $# == 3 && $2 == -n ]]; then
  data_dir=$("$ringkeeper" locate data --config "$config") || exit 1
  [[ $1 -ef $data_dir ]] ||
    fail "$1 is not the dataDir of $config. To purge another server's files, give its --config <conf-dir>."
  shift
fi
[[ $# == 2 && $1 == -n ]] || usage 1
if [[ ! $2 =~ ^-?[0-9]{1,9}$ ]]; then
  echo "'$2' can not be parsed to integer." >&2
  usage 1
elif [[ $2 == -* ]] || ((10#$2 < 3)); then
  echo "count should be greater than or equal to 3" >&2
  usage 1
fi
collect_properties
exec "$ringkeeper" purge --config "$config" --keep "$2" "${properties[@]}"
