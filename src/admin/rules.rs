//! One server's tool rules, between lines such as `delete_*=off` and the patterns in a document.

use indexmap::IndexMap;
use serde_json::Value;

use super::error::{Error, Result};
use crate::config::edit::Document;
use crate::config::{Config, Listing};

const MOST_LINES: usize = 500;

/// Each pattern, without the server's name, and its value as `mcp.json` has it.
pub type Lines = IndexMap<String, Value>;

/// The rules that one agent, or every agent, has for one server.
pub struct Section<'a> {
    server: &'a str,
    agent: Option<&'a str>,
    /// The servers such as `sentry_eu` that a pattern for `sentry` could be taken to mean.
    longer_names: Vec<&'a str>,
}

pub fn parse(text: &str) -> Result<Lines> {
    let mut lines = Lines::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
        let mistake = |fix: &str| Error::invalid(format!("line {number}: {fix}"));
        if line.is_empty() {
            continue;
        }
        let (pattern, word) = line.rsplit_once('=').unwrap_or((line, ""));
        let value = match word.trim().to_lowercase().as_str() {
            "on" | "true" => Value::Bool(true),
            "off" | "false" => Value::Bool(false),
            "ask" => Value::from("ask"),
            _ => return Err(mistake("end it with =on, =off or =ask")),
        };
        let pattern = pattern.trim();
        if pattern.is_empty() || pattern.starts_with('!') || pattern.contains(['=', ',']) {
            return Err(mistake("write one pattern before the =, such as delete_*=off"));
        }
        if lines.insert(pattern.to_owned(), value.clone()).is_some_and(|earlier| earlier != value) {
            return Err(mistake("an earlier line says otherwise of this pattern; keep one"));
        }
        if lines.len() > MOST_LINES {
            return Err(mistake(&format!("there can be {MOST_LINES} rules; join some with *")));
        }
    }
    Ok(lines)
}

impl<'a> Section<'a> {
    pub fn new(server: &'a str, agent: Option<&'a str>, config: &'a Config) -> Self {
        let defined = config.inventory.iter().filter(|listing| listing.is_defined());
        let names = defined.map(|Listing { name, .. }| name.as_str());
        let is_longer = |name: &&str| after_name(name, server).is_some_and(|it| !it.is_empty());
        Self { server, agent, longer_names: names.filter(is_longer).collect() }
    }

    /// Rules with limits have no line. They are edited in the file.
    pub fn read(&self, document: &Document) -> String {
        let line = |(_, pattern, value): (String, String, Value)| match value {
            Value::Bool(on) => Some(format!("{pattern}={}\n", if on { "on" } else { "off" })),
            Value::String(word) => Some(format!("{pattern}={word}\n")),
            _ => None,
        };
        self.entries(document).into_iter().filter_map(line).collect()
    }

    /// Rules that stay keep their spelling, place and comments.
    pub fn write(&self, document: &Document, lines: &Lines) -> Result<()> {
        let mut new = lines.clone();
        for (key, pattern, value) in self.entries(document) {
            match (new.shift_remove(&pattern), value.is_object()) {
                (typed, false) => document.set_tool(self.agent, &key, typed),
                (None, true) => {}
                (Some(_), true) => {
                    let fix = "which a line would drop; change it in the file";
                    return Err(Error::conflict(format!("the rule {key} has limits, {fix}")));
                }
            }
        }
        // `sentry_*` would also turn off `sentry_eu`, and `sentry__*` does not.
        for (pattern, value) in new {
            let is_ambiguous = !self.longer_names.is_empty() || pattern.starts_with('_');
            let key = format!("{}{}{pattern}", self.server, if is_ambiguous { "__" } else { "_" });
            document.set_tool(self.agent, &key, Some(value));
        }
        Ok(())
    }

    /// This server's rules: the key in the document, the pattern without the name, and the value.
    fn entries(&self, document: &Document) -> Vec<(String, String, Value)> {
        let own = |(key, value): (String, Value)| {
            if self.longer_names.iter().any(|name| after_name(&key, name).is_some()) {
                return None;
            }
            let pattern = match after_name(&key, self.server)? {
                "" => "*",
                rest => rest.strip_prefix("__").unwrap_or(&rest[1..]),
            };
            Some((key.clone(), pattern.to_owned(), value))
        };
        document.tools(self.agent).into_iter().filter_map(own).collect()
    }
}

/// What follows `name` in `text`, if that is nothing or starts with `_`.
fn after_name<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with('_'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lines_mean_the_same_however_they_were_typed_or_pasted() {
        let clean = parse("delete_*=off\nget=on\nsend=ask").unwrap();
        assert_eq!(json!(clean), json!({"delete_*": false, "get": true, "send": "ask"}));
        let pasted = "\u{feff} delete_* = OFF \r\n\r\n\tget=true\u{a0}\r\nsend=ask\r\nsend=ask\r\n";
        assert_eq!(parse(pasted).unwrap(), clean);
    }

    #[test]
    fn a_line_that_would_not_do_what_it_seems_to_is_refused() {
        for text in
            ["delete_*", "a=no", "=off", "!a=off", "a=off,b=off", "a=off\rb=off", "a=on\na=off"]
        {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }
}
