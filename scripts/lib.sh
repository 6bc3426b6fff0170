# shellcheck shell=bash
# Shared by the scripts here: a scratch directory, a private copy of PostgreSQL
# with the extension installed in it, and a throwaway cluster.

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PYTHON=${PYTHON:-/usr/bin/python3}
export PYTHONDONTWRITEBYTECODE=1

# Tools that Debian lacks are kept here, where the server's user can read them.
if [ "$(id -u)" = 0 ]; then
    CACHE=${REORG_CACHE:-/var/cache/reorg_guard}
else
    CACHE=${REORG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/reorg_guard}
fi
export ANVIL=${ANVIL:-$CACHE/anvil/anvil}
export CACHED_HARDHAT=$CACHE/hardhat/node_modules/.bin/hardhat
export SOLCJS=$CACHE/solc/node_modules/.bin/solcjs
export TYPESCRIPT_MODULES=$CACHE/typescript/node_modules
export VIEM=$TYPESCRIPT_MODULES/viem

# Nothing may lead a client to an existing cluster, or a sub-make to our caller's.
unset MAKEFLAGS MAKELEVEL MFLAGS
for variable in $(compgen -e); do
    case $variable in
        PG_CONFIG) ;;
        PG*) unset "$variable" ;;
    esac
done

say() {
    printf '== %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# PostgreSQL refuses to run as root.
as_server() {
    if [ "$(id -u)" = 0 ]; then
        (cd / && setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@")
    else
        "$@"
    fi
}

stop_cluster() {
    if [ -f "$SCRATCH/cluster/data/postmaster.pid" ]; then
        as_server "$REORG_BINDIR/pg_ctl" -s -D "$SCRATCH/cluster/data" -m immediate stop
    fi
    rm -rf "$SCRATCH/cluster"
}

remove_scratch() {
    stop_cluster || true
    rm -rf "$SCRATCH"
}

# Not under TMPDIR, whose path may be private or too long for a socket.
make_scratch() {
    SCRATCH=$(mktemp -d "${REORG_TMPDIR:-/tmp}/reorg_guard.XXXXXX")
    chmod 755 "$SCRATCH"
    umask 022
    trap remove_scratch EXIT
    trap 'exit 130' INT TERM HUP
}

# Sets REORG_BINDIR.
stage() {
    REORG_BINDIR=$("$ROOT/scripts/stage" "$SCRATCH/stage")
    export REORG_BINDIR
}

# Adds the lines in SETTINGS to its configuration. Sets PGHOST; there is no TCP port.
start_cluster() {
    local home=$SCRATCH/cluster
    mkdir -m 700 "$home"
    [ "$(id -u)" != 0 ] || chown nobody "$home"
    as_server "$REORG_BINDIR/initdb" -D "$home/data" -U postgres -A trust -E UTF8 --no-locale \
        --no-sync >/dev/null
    printf '%s\n' "listen_addresses = ''" "unix_socket_directories = '$home'" 'fsync = off' \
        "${SETTINGS:-}" >>"$home/data/postgresql.conf"
    as_server "$REORG_BINDIR/pg_ctl" -s -D "$home/data" -l "$home/log" start ||
        die "the server did not start: $(tail -n 5 "$home/log")"
    export PGHOST=$home PGUSER=postgres PGDATABASE=postgres
}

# No flushes, vacuums or parallel workers: they would hide our cost, or add noise to it.
start_bench_cluster() {
    SETTINGS="
        shared_buffers = ${SHARED_BUFFERS:-4GB}
        maintenance_work_mem = 512MB
        random_page_cost = 1.1
        max_parallel_workers_per_gather = 0
        autovacuum = off
        wal_level = minimal
        max_wal_senders = 0
        max_wal_size = 8GB
        checkpoint_timeout = 1h
    " start_cluster
}

psql() {
    "$REORG_BINDIR/psql" -X -q -v ON_ERROR_STOP=1 "$@"
}

release_version() {
    sed -n 's/^  "version": "\(.*\)",$/\1/p' "$ROOT/META.json"
}
