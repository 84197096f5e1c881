#!/usr/bin/env bash
# Installs a wheel, and then this repository by its git URL, each in a new environment outside the checkout,
# and runs the demo, a sweep and the server there. The argument `wheel` or `git` picks one.
# WRAPPER may name a command to start Ray under.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" source
python3 -m pip wheel --quiet --no-deps ./source

use() {
  venv/bin/rlrecsys demo | tail -n 12
  venv/bin/rlrecsys sweep ../source/tune_configs/quick.yaml --set trials=2 --out run | tail -n 3
  venv/bin/rlrecsys serve run --port 8123 &
  trap "kill $!; wait" EXIT
  curl -fs --retry 60 --retry-delay 2 --retry-all-errors -d '{"user": 7, "k": 2}' localhost:8123/recommend
}

for kind in ${1:-wheel git}; do
  package=git+file://$work/source
  if [ "$kind" = wheel ]; then package=$(echo "$work"/rlrecsys-*.whl); fi
  cd "$(mktemp -d -p "$work")"
  python3 -m venv venv
  venv/bin/pip install --quiet --no-compile --constraint ../source/constraints.txt "$package"
  ${WRAPPER:-} bash -c "set -euo pipefail; $(declare -f use); use"
  printf '\nPassed: %s\n' "$kind"
done
