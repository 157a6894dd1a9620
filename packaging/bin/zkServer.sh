#!/usr/bin/env bash
# Runs ringkeeper with the verbs, variables, messages and exit statuses of ZooKeeper's script of this name.

# shellcheck source=packaging/bin/zkEnv.sh
source "$(dirname "$(readlink -f "$0")")/zkEnv.sh" || exit 1

usage() {
  echo "Usage: $0 [--config <conf-dir>] {start|start-foreground|stop|version|restart|status|print-cmd} [<cfg file>]"
  echo "Example: JVMFLAGS=-Djute.maxbuffer=4194304 $0 --config /etc/zookeeper/conf start"
}

find_pid_file() {
  local data_dir
  [[ -n $ZOOPIDFILE ]] && return
  data_dir=$("$ringkeeper" locate data --config "$config") || exit 1
  ZOOPIDFILE=$data_dir/zookeeper_server.pid
}

# After a reboot the pid may be any program's. A ZooKeeper counts, as it has the same files open.
is_server() {
  [[ $1 =~ ^[0-9]+$ ]] && grep -qsazE '^(serve|org\.apache\.zookeeper\.server\..*)$' "/proc/$1/cmdline"
}

recorded_pid() {
  [[ -f $ZOOPIDFILE ]] && tr -d '[:space:]' <"$ZOOPIDFILE"
}

start() {
  local pid offset tries
  find_pid_file
  echo -n "Starting zookeeper ... "
  pid=$(recorded_pid)
  if is_server "$pid"; then
    echo "already running as process $pid."
    exit 1
  fi
  if [[ -z $ZOO_DATADIR_AUTOCREATE_DISABLE ]]; then mkdir -p "$(dirname "$ZOOPIDFILE")"; fi
  if ! { mkdir -p "$ZOO_LOG_DIR" && : >>"$output" && : >"$ZOOPIDFILE"; }; then
    echo "FAILED TO START"
    exit 1
  fi
  offset=$(($(stat -c %s "$output") + 1))
  setsid "${serve[@]}" >>"$output" 2>&1 </dev/null &
  pid=$!
  echo -n "$pid" >"$ZOOPIDFILE"
  # The server says where it listens once its data is loaded. After a minute, being alive will do.
  for ((tries = 0; tries < 600; tries++)); do
    if ! kill -0 "$pid" 2>/dev/null; then
      echo "FAILED TO START"
      rm -f "$ZOOPIDFILE"
      fail "$(tail -c "+$offset" "$output" | tail -n 5)"
    fi
    tail -c "+$offset" "$output" | grep -qa '^  snapshots in ' && break
    sleep 0.1
  done
  echo STARTED
}

stop() {
  local pid tries
  find_pid_file
  echo -n "Stopping zookeeper ... "
  if [[ ! -f $ZOOPIDFILE ]]; then
    echo "no zookeeper to stop (could not find file $ZOOPIDFILE)"
    return
  fi
  pid=$(recorded_pid) || fail "FAILED TO STOP"
  if is_server "$pid"; then kill "$pid" || fail "FAILED TO STOP"; fi
  for ((tries = 0; tries < 600; tries++)); do
    if ! is_server "$pid"; then
      rm -f "$ZOOPIDFILE"
      echo STOPPED
      return
    fi
    sleep 0.1
  done
  fail "FAILED TO STOP: process $pid is still there after a minute"
}

status() {
  local found host port is_secure words mode
  found=$("$ringkeeper" locate clients --config "$config" "${properties[@]}") || exit 1
  read -r host port is_secure < <(echo "$found")
  echo "Client port found: $port. Client address: $host. Client SSL: $is_secure."
  if [[ $host == *:* ]]; then host="[$host]"; fi
  split_words "$RINGKEEPER_STATUS_OPTIONS"
  mode=$("$ringkeeper" status --given-only --servers "$host:$port" "${words[@]}" --json |
    sed -En 's/^ *"state": "(leader|follower|observer|standalone|read-only)",$/\1/p')
  if [[ -z $mode ]]; then
    if [[ $is_secure == true ]]; then
      echo "The TLS options of \`ringkeeper status\` go in RINGKEEPER_STATUS_OPTIONS." >&2
    fi
    echo "Error contacting service. It is probably not running."
    exit 1
  fi
  echo "Mode: $mode"
}

verb=$1 config=$(config_file "$2")
[[ $verb == @(-h|--help) ]] && usage && exit
collect_properties
: "${ZOO_LOG_DIR:=${here%/*}/logs}"
echo "Using config: $config" >&2
output=$ZOO_LOG_DIR/zookeeper-${USER:-$(id -un 2>/dev/null)}-server-$HOSTNAME.out
serve=("$ringkeeper" serve --config "$config" "${properties[@]}")

case $verb in
start) start ;;
start-foreground) exec "${serve[@]}" ;;
stop) stop ;;
restart) stop && start ;;
status) status ;;
version) exec "$ringkeeper" --version ;;
print-cmd) echo "${serve[*]@Q} >> ${output@Q} 2>&1 < /dev/null" ;;
*) fail "$(usage)" ;;
esac
