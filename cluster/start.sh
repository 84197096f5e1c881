#!/usr/bin/env bash
# On every node: restart Ray with these arguments. The dashboard and the Jobs API stay on the head's loopback.
set -euo pipefail
cd "$(dirname "$0")/.." # jobs start here

export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled # or Ray reports that it does not report
unset OMP_NUM_THREADS # the launcher's 1 would hold for every job
ulimit -n "$(ulimit -Hn)"
read -r _ _ address _ <<<"$SSH_CONNECTION" # the interface that the launcher reached
# Gradients go by the same one. Gloo would take that of the host's name, which on Ubuntu is the loopback.
read -r _ GLOO_SOCKET_IFNAME _ < <(ip -oneline address show to "$address")
export GLOO_SOCKET_IFNAME

ray stop
ray start --node-ip-address "$address" "$@"
