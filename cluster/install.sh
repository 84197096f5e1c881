#!/usr/bin/env bash
# On every node: install the copied checkout, with the versions that the tests run on.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=~/rlrecsys-venv
[ -x $venv/bin/pip ] || python3 -m venv $venv
$venv/bin/pip install --quiet --constraint constraints.txt --editable .

# `ray exec` and `ray down` find their commands through this file.
on_path='export PATH=~/rlrecsys-venv/bin:$PATH'
grep -qsxF "$on_path" ~/.bashrc || printf '\n%s\n' "$on_path" >>~/.bashrc
