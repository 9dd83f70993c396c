#!/usr/bin/env bash
# PoCL's kernel cache, when it is missing, damaged, full or not executable, and when there is no
# linker. Each would end the process, or hide the device. The last three need a mount namespace.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset POCL_CACHE_DIR XDG_CACHE_HOME
export SHARDLOSS_DEVICE=portable SHARDLOSS_KERNEL_SHAPE=cpu TMPDIR=$work
probe=tests/context/one_kernel
cache=$work/shardloss-$EUID

HOME=/dev/null $probe
[[ -n $(find "$cache" -name copy.so) ]]
echo "ok - runs_with_no_home"

for name in copy.so program.bc; do
    find "$cache" -name $name -exec truncate --size=1000 {} +
    HOME=/dev/null $probe
    echo "ok - rebuilds_a_${name}_that_was_cut_short"
done

# refused WORDS COMMAND...: the command fails cleanly, with the words.
refused() {
    local status=0
    "${@:2}" >"$work/output" || status=$?
    ((status == 1)) && grep -F "$1" "$work/output" | sed 's/^/# /'
}

POCL_CACHE_DIR=/dev/null/x refused "'/dev/null/x' cannot be written" $probe
echo "ok - names_a_cache_that_cannot_be_written"

mkdir "$work/open" && mkdir --mode=777 "$work/open/shardloss-$EUID"
HOME=/dev/null TMPDIR=$work/open refused "kernel cache" $probe
echo "ok - loads_no_code_from_a_folder_that_others_can_write"

if ! unshare --map-root-user --mount true 2>/dev/null; then
    echo "# no mount namespace here, so the rest is left out"
    exit
fi

# mounted MOUNT_ARGUMENT...: runs the probe after that mount, which nothing else sees.
mounted() {
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --map-root-user --mount sh -c 'mount "$@" && exec "$0"' $probe "$@"
}

mkdir "$work/disk"
POCL_CACHE_DIR=$work/disk refused "disk' is on a full" mounted -t tmpfs -o size=64k none "$work/disk"
echo "ok - names_a_full_cache"
POCL_CACHE_DIR=$work/disk refused noexec mounted -t tmpfs -o noexec none "$work/disk"
echo "ok - names_a_cache_that_is_not_executable"
HOME=$work/disk mounted -t tmpfs -o noexec none "$work/disk"
echo "ok - runs_with_a_home_that_is_not_executable"

no_linker=(--bind /dev/null "$(realpath /usr/bin/ld)")
PATH=/usr/bin POCL_CACHE_DIR=$work/disk refused "linker ld" mounted "${no_linker[@]}"
PATH=/usr/bin POCL_CACHE_DIR=$cache mounted "${no_linker[@]}"
echo "ok - needs_a_linker_only_for_a_new_kernel"
