# shellcheck shell=bash
# Sourced by the scripts that make a test cluster on this machine.

# isolate SCRIPT ARG...: runs the script again in network, mount, process and host-name namespaces
# of its own, with an empty /run and only a loopback. Nothing in there can reach another machine,
# and when the script ends the kernel removes every link, mount and daemon that it made.
# Exits with status 77 where namespaces cannot be made.
isolate() {
    local unshare=(unshare --net --mount --uts --pid --mount-proc --kill-child)
    if (($$ != 1)) || [[ ${SHARDLOSS_ISOLATED:-} != "$1" ]]; then
        "${unshare[@]}" true || cannot "make namespaces (this needs root)"
        SHARDLOSS_ISOLATED=$1 exec "${unshare[@]}" bash "$@"
    fi
    # The first process of a namespace ignores the signals that it does not handle.
    trap 'exit 130' INT TERM
    mount -t tmpfs tmpfs /run
    hostname head
    echo "127.0.0.1 localhost head" >/run/hosts
    mount --bind /run/hosts /etc/hosts
    ip link set lo up
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    # Process ids repeat between namespaces, and Open MPI names its files by them.
    export OMPI_MCA_orte_tmpdir_base=/run OMPI_MCA_btl_vader_backing_directory=/run
}

cannot() {
    echo "${0##*/}: cannot $1" >&2
    exit 77
}

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null || cannot "find $1: install $2"
}
