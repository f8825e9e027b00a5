# shellcheck shell=bash
# What the scripts share. Sourcing this moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Debian's and Ubuntu's names. Of "a|b" either will do, and the first is installed.
build_packages=(
    gcc g++ libc6-dev cmake ninja-build ca-certificates
    libdnnl-dev libjpeg-dev libpng-dev zlib1g-dev libyajl-dev libexpat1-dev libssl-dev
    libunistring-dev libyaml-dev libzip-dev libzstd-dev libhdf5-dev
    libfreetype-dev libfontconfig-dev libraqm-dev fonts-dejavu-core
    'libcurl4-openssl-dev|libcurl4-gnutls-dev'
)
test_packages=(
    libcmocka-dev python3-venv openssl libopenmpi-dev openmpi-bin iproute2
    pkg-config groff-base locales
)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/mtrain/venv

announce() {
    printf '\n==> %s\n' "$*" >&2
}

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

is_installed() {
    local names states
    IFS='|' read -ra names <<<"$1"
    states=$(dpkg-query --show --showformat='${db:Status-Status}\n' "${names[@]}" 2>/dev/null) || true
    grep -qx installed <<<"$states"
}

# Installs those of the given packages that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "No apt-get here; assuming that this system's equivalents are installed: $*" >&2
        return
    fi
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q)
    for package in "$@"; do
        is_installed "$package" || missing+=("${package%%|*}")
    done
    ((${#missing[@]})) || return 0

    announce "Installing ${missing[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || fail "no sudo; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    # One broken source fails the update, though the others may have all we need.
    "${apt[@]}" update || true
    "${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}"
}

# The Python environment of the tests. Bytecode is left to the first import, which needs little.
install_python_tools() {
    local installed=$venv/requirements.txt
    if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            fail "the tests need python3 to be 3.11 or later, not $(python3 --version)"
        rm -f "$installed"
        python3 -m venv "$venv"
    fi
    cmp -s tests/requirements.txt "$installed" && return
    announce "Installing tests/requirements.txt in $venv (PyTorch takes several GB)"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        -r tests/requirements.txt
    cp tests/requirements.txt "$installed"
}

# Takes a preset, then any further arguments for configuring it.
build() {
    announce "Building the '$1' preset"
    cmake --preset "$@" | sed -n '/^-- .*\(CUDA \|cuDNN\|oneDNN\|NCCL\|MPI\|HDF5\)/p'
    cmake --build --preset "$1"
}

# Installs what the tests need, and builds them meanwhile.
prepare_tests() {
    install_packages "${build_packages[@]}" "${test_packages[@]}"
    install_python_tools &
    build test
    wait $!
}
