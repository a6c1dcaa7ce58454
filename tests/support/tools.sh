#!/usr/bin/env bash
# Gets the programs that tests run, unless they are on PATH: into the folder given, or, for root,
# from Debian. A program that cannot be had means skipped tests, and in CI a failure for Redis.
set -uo pipefail
folder=$1
PATH=$PATH:$folder/bin:/usr/sbin

have() { command -v "$1" >/dev/null; }

from_conda_forge() {
    local verb=create # It empties the folder, so a second package is installed instead.
    [ -d "$folder/conda-meta" ] && verb=install
    have micromamba && micromamba "$verb" --quiet --yes --prefix "$folder" -c conda-forge "$1"
}

from_debian() {
    [ "$(id -u)" = 0 ] && have apt-get && apt-get update -qq &&
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$1" >/dev/null
}

missing() { printf '\n*** %s is not installed: THE TESTS OF %s WILL BE SKIPPED.\n\n' "$1" "$2" >&2; }

have curl || from_debian curl
have chromium || have chromium-browser || from_debian chromium || missing chromium "THE CONSOLE"
have nginx || from_debian nginx-light || missing nginx "PROXIES"
have weed || from_conda_forge seaweedfs || missing seaweedfs "OBJECT STORAGE"
have redis-server || from_conda_forge redis-server || from_debian redis-server || {
    missing redis-server "LIVE FEATURES"
    [ -z "${CI:-}" ]
}
