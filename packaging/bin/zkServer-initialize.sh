#!/usr/bin/env bash
# Makes a new server's directories and myid, with the arguments and messages of ZooKeeper's script of this name.

# shellcheck source=packaging/bin/zkEnv.sh
source "$(dirname "$(readlink -f "$0")")/zkEnv.sh" || exit 1

usage() {
  echo "usage: $0 [--config <conf-dir>] [--configfile=<zoo.cfg>] [--myid=<id>] [--force]"
  echo "With --force, an existing version-2 is renamed, and not deleted."
  exit 1
}

# ZooKeeper's script prints its refusals on standard output.
refuse() {
  echo "$*"
  exit 1
}

# Holds the lock that a ringkeeper would, until this script ends.
lock() {
  local held
  exec {held}<"$1/version-2" || exit 1
  flock --nonblock "$held" || fail "A server is using $1/version-2; stop it first."
}

set_aside() {
  local round=1
  rmdir "$1/version-2" 2>/dev/null && return
  while [[ -e $1/version-2.before-initialize.$round ]]; do ((round++)); done
  mv -T "$1/version-2" "$1/version-2.before-initialize.$round" || exit 1
  echo "The old files are kept in $1/version-2.before-initialize.$round"
  had_data=true
}

config=$(config_file "") id='' is_forced=false had_data=false
while (($#)); do
  case $1 in
  --configfile=?*) config=${1#*=} ;;
  --myid=?*) id=${1#*=} ;;
  --configfile) config=$2 && shift ;;
  --myid) id=$2 && shift ;;
  --force) is_forced=true ;;
  -h | --help) usage ;;
  *) echo "Unknown option: $1" && usage ;;
  esac
  shift
done
[[ $id =~ ^[0-9]{0,18}$ ]] || fail "--myid is '$id', but it must be the N of this server's server.N line."
[[ -e $config ]] || refuse "Unable to find config file at $config"
data_dir=$("$ringkeeper" locate data --config "$config") || refuse "Unable to determine dataDir from $config"
log_dir=$("$ringkeeper" locate logs --config "$config") || exit 1

if $is_forced; then
  echo "Force enabled, data/txnlog directories will be re-initialized"
  used=()
  [[ -d $data_dir/version-2 ]] && used+=("$data_dir")
  [[ -d $log_dir/version-2 && ! $log_dir/version-2 -ef $data_dir/version-2 ]] && used+=("$log_dir")
  for directory in "${used[@]}"; do lock "$directory"; done
  for directory in "${used[@]}"; do set_aside "$directory"; done
elif [[ -d $data_dir/version-2 ]]; then
  refuse "ZooKeeper data directory already exists at $data_dir (or use --force to force re-initialization)"
elif [[ -d $log_dir/version-2 ]]; then
  refuse "ZooKeeper txnlog directory already exists at $log_dir (or use --force to force re-initialization)"
fi

rm -f -- "$data_dir/myid" "$log_dir/initialize" && mkdir -p -- "$data_dir/version-2" "$log_dir/version-2" || exit 1
if [[ -n $id ]]; then
  echo "Using myid of $id"
  echo "$id" >"$data_dir/myid" || exit 1
else
  echo "No myid provided, be sure to specify it in $data_dir/myid if using non-standalone"
fi
# The file lets an empty member vote. A member that had data may have acknowledged writes, and must not.
if $had_data; then
  echo "A member that had data copies the leader's before it votes. If every member is being emptied," \
    "and db.autocreate is false, create $log_dir/initialize." >&2
else
  touch -- "$log_dir/initialize"
fi
