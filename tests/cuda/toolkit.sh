#!/usr/bin/env bash
# What needs NVIDIA's toolkit, but no GPU: the declarations, and the library's use of the real NVRTC.
# The toolkit's parts come from PyPI, unless CUDA_HOME or /usr/local/cuda has them.
set -euo pipefail
toolkit=${CUDA_HOME:-/usr/local/cuda}
if [[ ! -f $toolkit/include/nvrtc.h || ! -f $toolkit/lib64/libnvrtc.so.13 ]]; then
    packages=$PWD/tests/cuda/packages
    toolkit=$packages/site/nvidia/cu13
    if [[ ! -e $toolkit/lib64 ]]; then
        python3 -m venv "$packages"
        "$packages/bin/pip" install --quiet --disable-pip-version-check --upgrade \
            --target "$packages/site" 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cuda-runtime==13.0.*'
        ln -s lib "$toolkit/lib64"
    fi
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each function must exist in the toolkit's headers. The library's own declarations follow them, so
# one that differs is a conflict.
{
    printf '#include <%s>\n' cuda.h nvrtc.h
    grep -ohP 'F\(\K(cu|nvrtc)\w+' "${srcdir:?}"/{src/device/cuda/declarations,tests/cuda/standin}.h |
        sed 's/.*/void *const has_& = (void *)&;/'
    cat <<'END'
#include "tests/cuda/standin.h"

#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
SL_CUDA_CONSTANTS(SAME_VALUE)
TEST_CONSTANTS(SAME_VALUE)

/* The toolkit sends a function that has a newer form to that one, by a macro. The library must ask
 * for the name that results. */
#define EXPANDED(name) #name
#define IS_NEWEST(name) _Static_assert(sizeof #name == sizeof EXPANDED(name), #name);
SL_DRIVER_FUNCTIONS(IS_NEWEST)
SL_NVRTC_FUNCTIONS(IS_NEWEST)
TEST_FUNCTIONS(IS_NEWEST)
END
} | cc -std=c11 -Werror -fsyntax-only -I"$toolkit/include" -I"$srcdir" -x c -
echo "ok - declarations_match_the_toolkit"

# The stand-in's driver checks a real image's architecture, and then runs nothing. So the library
# compiles and loads its kernels, and must refuse the device. sm_999 is newer than NVRTC.
export LD_LIBRARY_PATH=$PWD/tests/cuda/driver/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export CUDA_HOME=$toolkit SHARDLOSS_DEVICE=cuda SHARDLOSS_CACHE_DIR=$work
for architecture in 90 999; do
    STANDIN_ARCHITECTURE=$architecture tests/context/one_kernel >"$work/output" || true
    cat "$work/output"
    grep -qE 'known problem.*(wrong answer|verdict)' "$work/output"
    echo "ok - compiles_for_sm_${architecture}_and_refuses_a_wrong_answer"
done
STANDIN_ARCHITECTURE=35 tests/context/one_kernel >"$work/output" || true
grep 'too old for NVRTC' "$work/output"
echo "ok - names_a_gpu_that_is_too_old"
