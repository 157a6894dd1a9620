#!/usr/bin/env bash
# Runs `ringkeeper shell` with the arguments, the login and the TLS settings of ZooKeeper's script of this name.

# shellcheck source=packaging/bin/zkEnv.sh
source "$(dirname "$(readlink -f "$0")")/zkEnv.sh" || exit 1

# In the order in which a JVM reads them. Other users can see an argument, but not a variable.
split_words "$JAVA_TOOL_OPTIONS" "$JDK_JAVA_OPTIONS" "$CLIENT_JVMFLAGS" "$JVMFLAGS" "$_JAVA_OPTIONS"
RINGKEEPER_JVMFLAGS=$(printf '%s ' "${words[@]}") exec "$ringkeeper" shell "$@"
