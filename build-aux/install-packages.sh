#!/bin/sh
# Installs whichever Debian packages of these groups are missing.
#
#   install-packages.sh GROUP...     build, test, guest, package, server, bench or lint
set -eu

packages_of() {
    case $1 in
    build)
        echo autoconf automake gcc make pkg-config xz-utils protobuf-c-compiler
        echo bpftool clang libbpf-dev
        echo libc6-dev libdw-dev libelf-dev libevent-dev libiberty-dev libinih-dev libipt-dev
        echo libjansson-dev liblz4-dev liblzma-dev libprotobuf-c-dev libseccomp-dev
        echo libdebuginfod-dev libsystemd-dev libxxhash-dev libzstd-dev zlib1g-dev
        ;;
    test)
        echo check g++ linux-perf libtraceevent-dev strace mandoc bash-completion
        echo python3-dev python3-pytest python3-pytest-xdist python3-lz4 python3-xxhash
        echo debuginfod dwz golang-go lld
        echo default-jdk-headless nodejs
        ;;
    guest)
        echo qemu-system-x86 qemu-system-arm qemu-system-misc qemu-user-static
        echo cpio mmdebstrap debhelper dpkg-dev linux-perf
        echo gcc-aarch64-linux-gnu gcc-s390x-linux-gnu gcc-arm-linux-gnueabihf
        echo libc6-dev-arm64-cross libc6-dev-s390x-cross libc6-dev-armhf-cross
        ;;
    package)
        echo build-essential debhelper
        ;;
    server)
        echo chromium chromium-driver firefox-esr python3-selenium
        echo curl musl-tools nginx postgresql redis-server rustc
        echo openssh-server openssh-client rclone prometheus clickhouse-server clickhouse-client
        ;;
    bench)
        echo linux-perf time
        ;;
    lint)
        echo clang-format clang-tidy libclang-rt-dev flake8 node-typescript shellcheck
        ;;
    *)
        echo "install-packages.sh: there is no group '$1'" >&2
        exit 2
        ;;
    esac
}

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian: install the likes of the packages that $0 lists." >&2
    exit 0
fi

wanted=$(for group in "$@"; do packages_of "$group"; done)
set --
for package in $wanted; do
    # Only x86 has Intel PT's decoder, and the build does without it.
    [ "$package" != libipt-dev ] || [ "$(dpkg --print-architecture)" = amd64 ] || continue
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
        set -- "$@" "$package"
done
[ $# != 0 ] || exit 0

echo "Installing $*" >&2
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
$sudo apt-get -qq update
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
