#!/usr/bin/env bash
# Runs the commands of docs/cluster.md, with own-machines.yaml as it stands, on two test hosts on this machine:
#   sudo cluster/rehearse.sh [drill]
# With `drill`, it runs drill.py on them instead.
# Needs Linux, `make setup`, sshd, ssh, rsync, curl and iproute2. Everything happens in namespaces of its own,
# with no route out, so `ray stop` sees no other process and nothing is left behind.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD config=cluster/own-machines.yaml hosts=/mnt/hosts

say() { printf '\n== %3d s  %s\n' $SECONDS "$*"; }

# An empty folder in place of $1, for this mount namespace. The checkout stays where it is.
cover() {
  mount -t tmpfs tmpfs "$1"
  [ -d "$checkout/cluster" ] || { mkdir -p "$checkout" && mount --no-canonicalize --rbind . "$checkout"; }
}

# The user that the cluster file names, with the home folder $1.
become_user() {
  cover /tmp
  { echo "ubuntu:*:0:0::$1:/bin/bash" && grep -v '^ubuntu:' /etc/passwd; } >/tmp/passwd
  mount --bind /tmp/passwd /etc/passwd
}

# With nothing to download from, a host borrows the checkout's libraries. It installs rlrecsys itself.
make_home() {
  local venv=$1/rlrecsys-venv libraries='import sysconfig; print(sysconfig.get_path("purelib"))'
  mkdir -p "$1/.ssh" && cp ~/.ssh/rlrecsys.pub "$1/.ssh/authorized_keys"
  python -m venv --without-pip "$venv"
  python -c "$libraries" >"$("$venv/bin/python" -c "$libraries")/borrowed.pth"
  for command in pip ray serve; do
    sed "1s|.*|#!$venv/bin/python|" ".venv/bin/$command" | install /dev/stdin "$venv/bin/$command"
  done
  echo 'export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0' >"$1/.bashrc"
}

start_host() {
  local name=$1 address=$2
  make_home "$hosts/$name"
  ip netns add "$name"
  ip link add "$name" type veth peer name eth0 netns "$name"
  ip link set "$name" master switch up
  ip -n "$name" address add "$address/24" dev eth0
  ip -n "$name" link set eth0 up
  ip -n "$name" link set lo up
  ip netns exec "$name" unshare --pid --mount --uts --fork --mount-proc "$BASH" cluster/rehearse.sh --host "$name" &
}

run_host() {
  hostname "$1"
  become_user "$hosts/$1"
  /usr/sbin/sshd -D -f /dev/null -h $hosts/host_key -o PidFile=none -o StrictModes=no -o PasswordAuthentication=no &
  wait # as the host's first process, this shell reaps its orphans
}

on() { ssh -q -i ~/.ssh/rlrecsys -o StrictHostKeyChecking=no "ubuntu@$1" "${@:2}"; }

# The nth command of the first example in the docs.
documented() {
  local command
  command=$(grep '^    ray ' docs/cluster.md | sed -n "$1 s|cluster\.yaml|$config|p")
  say $command
  eval "$command"
}

take_down() {
  say ray down
  ray down -y $config
  for address in 192.0.2.10 192.0.2.11; do
    for _ in $(seq 90); do
      on $address 'grep -qsE "^(raylet|gcs_server|ray::)" /proc/[0-9]*/comm' || continue 2
      sleep 2
    done
    echo "Ray is still running on $address." >&2 && exit 1
  done
  say "no Ray process is left on either host"
}

rehearse() {
  cover /mnt && cover /run
  mkdir -p /mnt/shared /run/sshd $hosts/laptop/.ssh
  become_user $hosts/laptop
  export HOME=$hosts/laptop PATH=$checkout/.venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0
  ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/rlrecsys
  ssh-keygen -q -t ed25519 -N '' -f $hosts/host_key
  ip link set lo up
  ip link add switch up type bridge
  ip address add 192.0.2.1/24 dev switch
  start_host head 192.0.2.10
  start_host worker 192.0.2.11
  trap '[ $? = 0 ] || on 192.0.2.10 "tail -n 40 /tmp/ray/session_latest/logs/monitor.{out,log}"' EXIT

  documented 1
  if [ "$1" = drill ]; then
    say "a worker is killed in each stage"
    ray exec $config 'cd rlrecsys-src && ray job submit -- python cluster/drill.py /mnt/shared/drill'
    say "the drill passed" && return
  fi
  documented 2
  for address in 192.0.2.10 192.0.2.11; do
    count=$(grep -c "$address/" /mnt/shared/run/trials.csv)
    say "$count trials ran on $address"
  done
  documented 3 | tee /tmp/reply
  grep -q '"items":\[{' /tmp/reply

  say "the Jobs API, asked without the token and from another machine"
  on 192.0.2.10 "curl -s -o /dev/null -w '%{http_code}\n' localhost:8265/api/jobs/" | grep -x 401
  curl -sS 192.0.2.10:8265 && exit 1
  take_down

  documented 1 # a cluster must also come up a second time
  take_down
  say "the rehearsal passed"
}

case ${1:-} in
  --host) [ $$ = 1 ] || exit 2; run_host "$2" ;;
  --isolated) [ $$ = 1 ] || exit 2; rehearse "$2" ;;
  *) exec env -i PATH="$PATH" TERM=dumb unshare --net --pid --mount --fork --mount-proc --kill-child \
    "$BASH" cluster/rehearse.sh --isolated "${1:-}" ;;
esac
