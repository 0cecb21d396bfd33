# shellcheck shell=bash
# Variables and functions shared by the scripts. Source this file.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR=$target

# rdma-sys fails to build with libclang 16 and later.
find_libclang() {
    local directory
    for directory in /usr/lib/llvm-1[45]/lib; do
        if compgen -G "$directory/libclang-1[45].so*" >/dev/null; then export LIBCLANG_PATH=$directory; fi
    done
}
find_libclang

can_build_rdma() {
    [[ ${LIBCLANG_PATH:-} =~ 1[45] ]] && [[ -x $LIBCLANG_PATH/../bin/clang ]] && pkg-config --exists libibverbs librdmacm 2>/dev/null
}

# Runs a cargo command on the workspace, with the feature of each optional library that is installed.
run_cargo() {
    local features=()
    if pkg-config --atleast-version=2 hwloc 2>/dev/null; then features+=(--features farside/hwloc); fi
    if can_build_rdma; then features+=(--features farside/rdma); fi
    (cd "$root" && cargo "$1" --locked "${features[@]}" "${@:2}")
}

print_heading() {
    printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
}

# Runs a conformance command with ranks as threads, then over each transport with 1 and with 2 threads per process.
run_in_each_mode() {
    local threads
    FARSIDE_TRANSPORT="" "$@"
    for threads in 1 2; do
        FARSIDE_TRANSPORT=shm FARSIDE_THREADS=$threads "$@"
        FARSIDE_TRANSPORT=tcp FARSIDE_THREADS=$threads "$@"
    done
}

install_python_tools() {
    if ! cmp -s "$root/.ci/requirements.txt" "$target/python/requirements.txt"; then
        python3 -m pip install --quiet --upgrade --target "$target/python" -r "$root/.ci/requirements.txt" >&2
        cp "$root/.ci/requirements.txt" "$target/python"
    fi
    export PYTHONPATH=$target/python PYTHONDONTWRITEBYTECODE=1
}
