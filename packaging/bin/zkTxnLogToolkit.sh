#!/usr/bin/env bash
# Runs `ringkeeper dump log` with the arguments of ZooKeeper's script of this name.

# shellcheck source=packaging/bin/zkEnv.sh
source "$(dirname "$(readlink -f "$0")")/zkEnv.sh" || exit 1

usage() {
  echo "usage: $0 [-d] <txn_log_file_name>"
  echo "Prints each transaction of the log. ZooKeeper's --recover and --chop are not offered."
  exit "$1"
}

take_option() {
  case $1 in
  h | help) usage 0 ;;
  d | dump | v | verbose | y | yes) ;;
  r | recover)
    fail "-r (--recover) is not offered: a new checksum would pass damaged data off as sound." \
      "A member recovers from the others when it starts. For a standalone server, use" \
      "\`ringkeeper restore\` or \`ringkeeper repair overrule\`."
    ;;
  c | chop | z | zxid)
    fail "-c (--chop) and -z (--zxid) are not offered: a server takes a shortened log for lost data." \
      "Use \`ringkeeper restore <dataDir> --to-zxid <zxid> --into <new dataDir>\`."
    ;;
  *)
    echo "Unrecognized option: $2" >&2
    usage 1
    ;;
  esac
}

files=()
for argument in "$@"; do
  name=${argument%%=*}
  case $name in
  --?*) take_option "${name#--}" "$name" ;;
  -help | -dump | -verbose | -yes | -recover | -chop | -zxid) take_option "${name#-}" "$name" ;;
  -?*) for ((at = 1; at < ${#name}; at++)); do take_option "${name:at:1}" "$name"; done ;;
  *) files+=("$argument") ;;
  esac
done
((${#files[@]})) || usage 1
((${#files[@]} == 1)) || echo "Only the first file is read, as in ZooKeeper: ${files[0]}" >&2
[[ -r ${files[0]} ]] || fail "File doesn't exist or not readable: ${files[0]}"
exec "$ringkeeper" dump log -- "${files[0]}"
