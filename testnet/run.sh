#!/bin/sh
# Builds bin/hedgerow and runs "hedgerow testnet" with this script's arguments.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
echo "building $root/bin/hedgerow" >&2
go build -C "$root" -o bin/hedgerow ./cmd/hedgerow
exec "$root/bin/hedgerow" testnet "$@"
