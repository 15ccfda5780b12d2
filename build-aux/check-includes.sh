#!/bin/sh
# Fails if folders include each other, directly or round a ring, or if an include points against
# daemon -> lib <- client. A ring is printed with the includes between its folders.
#
#   check-includes.sh [TREE]
set -eu
cd "${1:-$(dirname "$0")/..}"

# A line for each include across folders: FOLDER INCLUDED-FOLDER FILE HEADER
includes=$(grep -rE --include='*.[ch]' '^#include "[^"]*/' lib daemon client |
    sed -E 's|^((.*)/[^/]*):#include "((.*)/[^/]*)".*|\2 \4 \1 \3|' | awk '$1 != $2' | sort -u)

wrong=$(echo "$includes" | awk '{ split($1, from, "/"); split($2, to, "/") }
    to[1] != from[1] && to[1] != "lib" { print $3 " must not include " $4 }')
ring=$(echo "$includes" | cut -d' ' -f1,2 | LC_ALL=C tsort 2>&1 >/dev/null |
    sed -nE 's/^tsort: ([^ ]+)$/\1/p' | sort -u | tr '\n' ' ')
[ -n "$wrong$ring" ] || exit 0

[ -z "$wrong" ] || echo "$wrong"
[ -z "$ring" ] || echo "these folders are in rings: $ring"
echo "$includes" | awk -v ring=" $ring" 'index(ring, " " $1 " ") && index(ring, " " $2 " ") {
        if (!count[$1 " -> " $2]++) example[$1 " -> " $2] = $3 " includes " $4 }
    END { for (edge in count) print "  " edge " (" count[edge] "): " example[edge] }' | sort
exit 1
