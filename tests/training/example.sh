#!/usr/bin/env bash
# The program at the top of docs/linear.md. AdamW's first step moves every weight by its learning
# rate, so the second loss is ln(1 + 999 exp(-2)).
set -euo pipefail
folder=$(mktemp -d "$PWD/example.XXXXXX")
trap 'rm -rf "$folder"' EXIT
# shellcheck disable=SC2016 # the backquotes are Markdown's
sed -n '/^```c$/,/^```$/{/^```c$/d;/^```$/q;p}' "${srcdir:?}/docs/linear.md" >"$folder/example.c"
./libtool --silent --tag=CC --mode=link mpicc -Wall -Werror -I"$srcdir/include" \
    "$folder/example.c" libshardloss.la -o "$folder/example"
for ranks in 1 3; do
    diff <(RANKS=$ranks "$srcdir/tests/launch" "$folder/example" | grep -v '^# RANKS') - <<END
6.908
4.914
END
    echo "ok - the_guides_example_on_${ranks}_ranks"
done
