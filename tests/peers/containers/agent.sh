#!/usr/bin/env bash
# Plays an agent in a container: calls the tools that it is given, and then lists each file of its
# own container that holds something like the tests' credentials.
set -euo pipefail

for tool in "$@"; do
  curl --silent --show-error --fail "$VALETKEY_URL/mcp" \
    --header "Authorization: Bearer ${VALETKEY_KEY:-$(<"$VALETKEY_KEY_FILE")}" \
    --header 'Accept: application/json, text/event-stream' \
    --header 'MCP-Protocol-Version: 2026-07-28' --header 'Mcp-Method: tools/call' --header "Mcp-Name: $tool" \
    --json '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "'"$tool"'", "_meta": {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}}}'
  echo
done

{
  find / \( -path /proc -o -path /sys -o -path /dev \) -prune -o -type f -print0
  printf '%s\0' /proc/[0-9]*/{environ,cmdline,mountinfo}
} 2>/dev/null | xargs -0 grep --files-with-matches --no-messages -E 'canary-[0-9]{4}' |
  while read -r file; do echo "found: $file"; done || true
