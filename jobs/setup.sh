# shellcheck shell=bash
# What jobs/demo, tests/run and .ci/run share: Debian packages, and building. Source it from the
# top of the tree.

# shellcheck disable=SC2034 # the lists are for the scripts that source this
build_packages=(
    autoconf
    automake
    gcc
    libc6-dev
    libclblast-dev
    libdlpack-dev
    libdnnl-dev
    libjansson-dev
    libopenmpi-dev
    libtool
    make
    ocl-icd-opencl-dev
    openmpi-bin
    pkgconf
    pocl-opencl-icd
    zlib1g-dev
)
# shellcheck disable=SC2034
test_packages=(
    ca-certificates
    clang
    g++
    iproute2
    libclang-rt-dev
    libcmocka-dev
    liboclgrind-dev
    libtcmalloc-minimal4
    oclgrind
    python3-dev
    python3-venv
    vde-switch
    vde-wirefilter
)
# shellcheck disable=SC2034
lint_packages=(
    clang-format
    clang-tidy
    git
    shellcheck
)

install_packages() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu, so nothing is installed. The build needs: $*" >&2
        return
    fi
    for package; do
        dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
            grep -x installed >/dev/null || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt-get: ${missing[*]}" >&2
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    # Older releases have clang's runtime inside another package.
    apt-cache show libclang-rt-dev &>/dev/null || missing=("${missing[@]/#libclang-rt-dev/clang}")
    "${apt[@]}" -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >/dev/null
}

# build FOLDER [CONFIGURE_ARGUMENT...]: brings FOLDER up to date. It is configured anew if the
# arguments or the installed packages have changed since.
build() {
    local folder=$1 sources=$PWD state
    shift
    echo "Building in $folder" >&2
    mkdir -p .autotools
    [[ -x configure ]] || autoreconf --install 2> >(grep -vE 'installing|copying|putting' >&2) >&2
    state="$* $(stat --format=%Y /var/lib/dpkg/status 2>/dev/null || true)"
    mkdir -p "$folder"
    if [[ ! -f $folder/.configured || $(<"$folder/.configured") != "$state" ]]; then
        (cd "$folder" && "$sources/configure" --quiet "$@")
        echo "$state" >"$folder/.configured"
    fi
    make --silent --directory="$folder" --jobs="$(nproc)" LIBTOOLFLAGS=--silent >&2
}
