#!/usr/bin/env bash
# build.sh LAKE EXECUTABLE MODULES: builds the project for Bazel, and archives its compiled modules.
set -euo pipefail
PATH="$(dirname "$(realpath "$1")"):$PATH"

# Lake writes beside its sources, so it gets a copy of them.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(cd "$(dirname "$0")" && cp -RL lakefile.toml lake-manifest.json lean-toolchain Spec Proofs Tool "$work")

# Without --wfail a `sorry` is only a warning.
(cd "$work" && lake build --wfail --quiet)
cp "$work/.lake/build/bin/kina-lean" "$2"
(cd "$work/.lake/build/lib/lean" && find . -name '*.olean' | sort | tar -cf - --mtime=@0 -T -) >"$3"
