# Turns valetkey's audit lines into a Markdown table.

# A server chooses its tools' names, so all that could be markup becomes a character reference.
def text: tostring | gsub("(?<mark>[^A-Za-z0-9 /_-])"; "&#\(.mark | explode[0]);");

def outcome: {ok: "ok", tool_error: "tool error", denied: "**refused**"}[.] // text;

def row: "| \(join(" | ")) |";

[inputs | fromjson? | select(.method == "tools/call" or .method == "resources/read" or .method == "prompts/get" or .outcome == "denied")]
| "### valetkey: \(length) calls, \(map(select(.outcome == "denied")) | length) refused",
  "",
  if length > 0 then
    (["Server", "Tool", "Outcome", "Rule", "Calls"] | row),
    (["---", "---", "---", "---", "--:"] | row),
    ( group_by([.server, .tool, .method, .outcome, .rule])[]
    | length as $calls
    | first
    | [(.server | text), (if .tool == "" then .method else .tool end | text), (.outcome | outcome), (.rule // "" | text), ($calls | tostring)]
    | row
    )
  else empty end
