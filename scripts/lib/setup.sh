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

# Unpacks Debian's MediaWiki, DokuWiki and fail2ban in target/debian, where each test finds a tree to copy. Installing
# them would bring in a web server or change its configuration, and would start fail2ban.
need_unpacked_packages() (
    needed=(php-cli php-intl php-mbstring php-sqlite3 php-geshi php-phpseclib libjs-jquery-cookie libjs-jquery-ui)
    dpkg -s "${needed[@]}" &>/dev/null || install_packages "${needed[@]}"
    [[ -d $root/target/debian ]] && exit
    mkdir -p "$root/target"
    draft=$(mktemp -d "$root/target/debian.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    cd "$draft" || exit
    packages=(mediawiki mediawiki-classes dokuwiki fail2ban)
    apt-get download "${packages[@]}" || { as_root apt-get update && apt-get download "${packages[@]}"; }
    for package in ./*.deb; do
        dpkg-deb --extract "$package" tree
    done
    cd tree || exit
    # No test needs the extensions or the translations, which are most of what would be copied.
    rm -r usr/share/mediawiki/extensions-core/* var/lib/mediawiki/extensions/*
    find usr/share/mediawiki -path '*/i18n/*.json' ! -name en.json -delete
    # The packages' links to their own files are absolute.
    find . -type l -lname '/*wiki*' | while read -r link; do
        ln -sfn "$(realpath --relative-to="$(dirname "$link")" .)$(readlink "$link")" "$link"
    done
    mv "$draft/tree" "$root/target/debian"
) >&2

# Puts the packages of python-tools.txt in target/python.
need_python_tools() {
    need_python_packages python-tools.txt target/python
}

# Puts the packages of a list in scripts/lib into a virtual environment.
need_python_packages() (
    list=scripts/lib/$1 folder=$2
    cd "$root" || exit
    need_programs python3=python3
    if ! cmp -s "$list" "$folder/installed.txt"; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        python3 -m venv --clear "$folder"
        "$folder/bin/pip" install --quiet --disable-pip-version-check -r "$list"
        cp "$list" "$folder/installed.txt"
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
