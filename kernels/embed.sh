#!/bin/sh
# Prints a C header that holds each named kernel file as a string: scan.cl becomes scan_cl.
set -eu
for file in "$@"; do
    printf 'static const char %s[] __attribute__((unused)) = {\n' "$(basename "$file" | tr . _)"
    od -An -v -tu1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    printf '0};\n'
done
