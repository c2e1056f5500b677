#!/bin/sh
# A local MCP server that leaves the thinking to the test: it joins its standard streams to two
# named pipes in the folder $1, and announces itself there.
set -eu

mkfifo "$1/$$.in" "$1/$$.out"
echo $$ >>"$1/pids"
exec 3>"$1/$$.in" 4<"$1/$$.out"
cat <&4 3>&- &
exec cat >&3 4<&-
