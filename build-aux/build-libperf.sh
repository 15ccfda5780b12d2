#!/bin/sh
# Builds a static libperf from Debian's linux-source package, which is the only form
# in which Debian ships it, and prints the directory to give to --with-libperf.
#
#   build-libperf.sh [TRIPLET]     a triplet such as aarch64-linux-gnu cross-compiles
#
# LINUX_VERSION=6.12 takes linux-source-6.12, in place of the distribution's default.
set -eu

triplet=${1:-}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/perftape
suffix=${LINUX_VERSION:+-$LINUX_VERSION}
sources=$cache/libperf-source$suffix
prefix=$cache/libperf-${triplet:-native}$suffix

unpack_sources() {
    package=linux-source$suffix
    [ -n "$suffix" ] ||
        package=$(apt-cache depends linux-source | sed -n 's/.*Depends: \(linux-source-.*\)/\1/p')
    if [ -z "$package" ]; then
        echo "apt knows no linux-source package: run 'apt-get update'" >&2
        exit 1
    fi
    (cd "$scratch" && apt-get -qq -oAPT::Sandbox::User=root download "$package")
    mkdir "$scratch/source"
    dpkg-deb --fsys-tarfile "$scratch"/*.deb | tar -xO "./usr/src/$package.tar.xz" |
        tar -xJ -C "$scratch/source" --strip-components=1 --wildcards \
            '*/tools/lib/*' '*/tools/include/*' '*/tools/build/*' '*/tools/scripts/*' \
            '*/tools/arch/*' '*/scripts/Kbuild.include'
    mv "$scratch/source" "$sources"
}

build_library() {
    mkdir -p "$scratch/objects" "$scratch/prefix/lib" "$scratch/prefix/include"
    # A calling make's flags and the project's compiler settings are not libperf's.
    env -u MAKEFLAGS -u MFLAGS -u CC -u CFLAGS -u CPPFLAGS -u LDFLAGS \
        make -s -C "$sources/tools/lib/perf" OUTPUT="$scratch/objects/" \
        ${triplet:+CROSS_COMPILE="$triplet-" ARCH="${triplet%%-*}"} \
        EXTRA_CFLAGS='-O2 -g -Wno-error' "$scratch/objects/libperf.a"
    # libperf calls this part of libapi without holding it.
    "${triplet:+$triplet-}gcc" -O2 -fPIC -I"$sources/tools/include" \
        -c "$sources/tools/lib/api/fd/array.c" -o "$scratch/objects/fdarray.o"
    "${triplet:+$triplet-}ar" rs "$scratch/objects/libperf.a" "$scratch/objects/fdarray.o"
    cp "$scratch/objects/libperf.a" "$scratch/prefix/lib/"
    cp -r "$sources/tools/lib/perf/include/perf" "$scratch/prefix/include/"
    mv "$scratch/prefix" "$prefix"
}

if [ ! -d "$prefix" ]; then
    mkdir -p "$cache"
    scratch=$(mktemp -d "$cache/scratch.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    echo "Building libperf in $prefix" >&2
    [ -d "$sources" ] || unpack_sources >&2
    build_library >&2
fi
echo "$prefix"
