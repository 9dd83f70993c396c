#!/usr/bin/env bash
# The gpu shape compiles for NVIDIA's GPUs, and its runs move 16 bytes an access.
set -euo pipefail
command -v clang >/dev/null || exit 77
cd "${srcdir:?}/kernels/data"

# ptx FILE [OPTION...]
ptx() {
    cat ../portable.h data.h runs.cl "$1" | clang -x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -O2 -S -o - \
        -Xclang -finclude-default-header -D__OPENCL_VERSION__=120 \
        -DGPU_SHAPE=1 -DGROUP=256 -DUNROLL=4 "${@:2}" -
}

for kernel in copy multiplex; do
    code=$(ptx "$kernel.cl")
    grep -qE 'ld\.global.*\.v4\.u32' <<<"$code"
    grep -qE 'st\.global.*\.v4\.u32' <<<"$code"
    echo "ok - ${kernel}_compiles_to_16_byte_accesses"
done
ptx transpose.cl -DSIZE=2 | grep 'st\.shared' >/dev/null
echo "ok - transpose_compiles"
