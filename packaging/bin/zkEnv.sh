# shellcheck shell=bash disable=SC2034
# What the scripts with ZooKeeper's names share. Sourcing it takes a leading `--config <conf-dir>` off the
# arguments, and runs the operator's environment files.
#
# These scripts have no `set -eu`, since operators' files were not written for that. They have no
# here-strings or here-documents, for which bash before 5.1 needs a temporary directory.

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
ringkeeper=${RINGKEEPER:-$(PATH=$here:$PATH command -v ringkeeper)}

fail() {
  echo "$*" >&2
  exit 1
}

# The shell would make a carriage return part of a path, and a byte order mark part of a name.
# shellcheck source=/dev/null
run_file() {
  local plain
  [[ -f $1 ]] || return 0
  plain=$(LC_ALL=C sed '1s/^\xef\xbb\xbf//; s/\r$//; s/\r/\n/g' "$1" | tr '\0' '\1') || exit 1
  if [[ ! -r $1 || $plain == *$'\1'* ]] || ! printf '%s\n' "$plain" | bash -n; then
    fail "$1 must be a readable shell script, saved as UTF-8."
  fi
  # A script may look for others beside itself, so it runs under its own name where it can.
  if [[ $plain == "$(<"$1")" ]]; then source "$1"; else source <(echo "$plain"); fi
}

# Sets `words` to the parts of the arguments between blanks.
split_words() {
  local - IFS=$' \t\n' text
  set -f
  text=$*
  # A no-break space, pasted from a web page, would hide the flag after it.
  # shellcheck disable=SC2206
  words=(${text//$'\xc2\xa0'-/ -})
}

# Sets `properties` to the server's -D flags: no other flag of a JVM means anything here.
collect_properties() {
  local words word debian_flags=
  # Debian keeps its flags here, beside paths that must not override --config.
  if [[ -f $ZOOCFGDIR/environment ]]; then
    debian_flags=$(run_file "$ZOOCFGDIR/environment" >&2; echo "$JAVA_OPTS") || exit 1
  fi
  split_words "$debian_flags" "$SERVER_JVMFLAGS" "$JVMFLAGS"
  properties=()
  for word in "${words[@]}"; do
    if [[ $word == -D?* ]]; then properties+=("$word"); fi
  done
  if [[ -n $ZOO_DATADIR_AUTOCREATE_DISABLE ]]; then properties+=(-Dzookeeper.datadir.autocreate=false); fi
}

# Prints the path of the configuration file: the one given, or else the usual one.
config_file() {
  local name=${1:-${ZOOCFG:-zoo.cfg}}
  if [[ $name == */* ]]; then echo "$name"; else echo "$ZOOCFGDIR/$name"; fi
}

if [[ $1 == --config && $# -gt 1 ]]; then
  ZOOCFGDIR=$2
  shift 2
fi
[[ -n $ringkeeper || $1 == @(-h|--help) ]] ||
  fail "ringkeeper is neither in $here nor on the PATH; RINGKEEPER may name it."
: "${ZOOCFGDIR:=${here%/*}/conf}"
run_file "$ZOOCFGDIR/zookeeper-env.sh"
run_file "$ZOOCFGDIR/java.env"
