#!/bin/sh
# Builds the Debian package from a release tarball of this tree, and prints its path.
#
#   build-package.sh [DIRECTORY]     where to leave it; build/ by default
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
output=$(realpath -m "${1:-$source/build}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$source/build-aux/install-packages.sh" build package
LIBPERF=$("$source/build-aux/build-libperf.sh")
export LIBPERF
[ -x "$source/configure" ] || "$source/autogen.sh" >&2

cd "$scratch"
"$source/configure" --quiet --with-libperf="$LIBPERF" >&2
make -s distdir >&2
tree=$(echo perftape-*)
cd "$tree"
cp -r build-aux/debian debian
cat >debian/changelog <<END
perftape (${tree#perftape-}) unstable; urgency=medium

  * Build from source.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -R)
END
DEB_BUILD_OPTIONS="nocheck terse ${DEB_BUILD_OPTIONS:-}" dpkg-buildpackage --build=binary --no-sign >&2

mkdir -p "$output"
cd ..
cp perftape*.deb "$output"
echo "$output"/perftape_"${tree#perftape-}"_*.deb
