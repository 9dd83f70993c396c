#!/usr/bin/env bash
# Starting CUDA, on the stand-in: libraries that are missing or old, and the cache of kernels.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export SHARDLOSS_CACHE_DIR=$work/cache
probe=("${srcdir:?}/tests/cuda/on-standin" . tests/context/one_kernel)

# refused NAME WORDS COMMAND...
refused() {
    "${@:3}" >"$work/output" || true
    grep -F "$2" "$work/output"
    echo "ok - $1"
}

is_installed() {
    PATH=$PATH:/sbin ldconfig -p | grep -F "$1" >/dev/null
}

is_installed libcuda.so.1 ||
    SHARDLOSS_DEVICE=cuda refused names_a_missing_driver libcuda.so.1 tests/context/one_kernel
STANDIN_DRIVER_VERSION=11080 refused names_an_old_driver "is for CUDA 11.8" "${probe[@]}"
is_installed libnvrtc.so.12 || STANDIN_DRIVER_VERSION=12040 CUDA_HOME=$work \
    refused names_a_missing_nvrtc libnvrtc.so.12 "${probe[@]}"

example=$(sed -n '/^```sh/{n;p;q}' "$srcdir/docs/gpu.md")
PATH=$PWD:$PATH SHARDLOSS_CACHE_DIR=$PWD/tests/cuda/cache \
    "$srcdir/tests/cuda/on-standin" . sh -c "$example" | grep -F "not a GPU"
echo "ok - the_manuals_example_runs"

ranks=()
for _ in 1 2 3; do
    "${probe[@]}" &
    ranks+=($!)
done
for rank in "${ranks[@]}"; do wait "$rank"; done
[[ -z $(find "$work/cache" -type f ! -name '*.cubin') ]]
echo "ok - processes_fill_an_empty_cache_together"

# An entry that is built again is a new file.
entries() {
    stat --format='%n %i %y' "$work"/cache/*.cubin
}

before=$(entries)
"${probe[@]}"
[[ $(entries) == "$before" ]]
echo "ok - cached_kernels_are_not_built_again"

files=("$work"/cache/*.cubin)
truncate --size=100 "${files[0]}"
dd if=/dev/zero of="${files[1]}" bs=512 seek=1 count=16 conv=notrunc status=none
before=$(entries)
"${probe[@]}"
(($(diff <(echo "$before") <(entries) | grep -c '^>') == 2))
echo "ok - damaged_entries_are_rebuilt"

SHARDLOSS_CACHE_DIR=/dev/null/cache "${probe[@]}"
echo "ok - runs_with_no_cache"
