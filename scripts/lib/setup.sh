# shellcheck shell=bash
# What the scripts share: finding the checkout, and installing what the machine lacks.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin
export root

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Each argument is PROGRAM=PACKAGE. Installs the Debian package of every program that is missing.
need_programs() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%%=*}" >/dev/null || missing+=("${pair#*=}")
    done
    if ((${#missing[@]})); then
        install_packages "${missing[@]}" >&2
    fi
}

# WordPress with PHP-FPM and MariaDB.
need_wordpress() {
    # The program's name ends in PHP's version.
    compgen -c php-fpm >/dev/null || install_packages php-fpm
    if [[ ! -d /usr/share/wordpress/wp-content/themes/twentytwentyone ]] || ! command -v mariadbd >/dev/null; then
        install_packages wordpress wordpress-theme-twentytwentyone wordpress-theme-twentytwentythree \
            mariadb-server-core php-cli php-mysql php-xml
    fi
} >&2

# Puts the packages of python-tools.txt in target/python.
need_python_tools() (
    cd "$root" || exit
    need_programs python3=python3
    if ! cmp -s scripts/lib/python-tools.txt target/python/installed.txt; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        python3 -m venv --clear target/python
        target/python/bin/pip install --quiet --disable-pip-version-check -r scripts/lib/python-tools.txt
        cp scripts/lib/python-tools.txt target/python/installed.txt
    fi
)

# A subshell, so that the trap fires as soon as the installation ends.
install_packages() (
    if ! command -v apt-get >/dev/null; then
        echo "Please install what Debian calls: $*" >&2
        exit 1
    fi
    # Debian starts a server when it installs it, unless this file forbids that.
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'as_root rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
        as_root chmod +x "$policy"
    fi
    as_root apt-get update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
    # Nor should they come up at the next boot.
    for package in "$@"; do
        if [[ -d /run/systemd/system ]] && systemctl cat "$package.service" &>/dev/null; then
            as_root systemctl disable --now "$package.service"
        fi
    done
)
