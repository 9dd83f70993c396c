#!/usr/bin/env bash
# Installs into an empty folder, and uses the library from there as a user would.
set -euo pipefail
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
$MAKE -s install DESTDIR="$stage"
lib=$stage${libdir:?}
export LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# flags OPTION...: sets the array `flags`.
flags() {
    read -ra flags < <(pkg-config --define-variable=libdir="$lib" \
        --define-variable=includedir="$stage${includedir:?}" "$@" "$lib/pkgconfig/shardloss.pc")
}

# The example's logits are all zero, so its loss is ln 1000 on any number of ranks.
expect_loss() {
    RANKS=3 "${srcdir:?}/tests/launch" "$stage/$1" | grep -x 'loss 6.9078' >/dev/null
    echo "ok - $1"
}

example=${srcdir:?}/jobs/examples/loss.c
strict=(-Wall -Wextra -Wpedantic -Werror)
flags --cflags --libs
cc -std=c11 "${strict[@]}" "$example" -o "$stage/example_in_c" "${flags[@]}"
expect_loss example_in_c
c++ -std=c++11 "${strict[@]}" -x c++ "$example" -o "$stage/example_in_cpp" "${flags[@]}"
expect_loss example_in_cpp
flags --cflags --libs --static
cc "$example" -o "$stage/example_linked_statically" "${flags[@]/#-lshardloss/-l:libshardloss.a}"
expect_loss example_linked_statically

objdump -p "$lib/libshardloss.so" | grep -E 'SONAME +libshardloss\.so\.[0-9]+$'
echo "ok - soname_has_a_version"

diff <(nm -D --defined-only --format=just-symbols "$lib/libshardloss.so" | sort) \
    <(cat "$stage${includedir:?}"/shardloss/*.h | tr '\n' ' ' |
        grep -oP 'SHARDLOSS_API [^(;#]*\Kshardloss_\w+(?=\()' | sort)
echo "ok - exports_are_what_the_headers_declare"
