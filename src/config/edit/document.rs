//! The text of an `mcp.json`, and the changes that the commands and the page make to it.

use std::path::Path;

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Value, json};

use crate::config::syntax::JSONC;
use crate::config::{Config, Error, Listing, Program, Scope, Source, State, Suggestion};
use crate::config::{check_name, document, native};

pub struct Document(CstRootNode);

impl Document {
    /// Refuses a text with a mistake in it, so that every edit meets the shape that it expects.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_as("mcp.json", text)
    }

    pub(super) fn parse_as(label: &str, text: &str) -> Result<Self, Error> {
        let parsed = document::Document::parse(label, text, Path::new("/"))?;
        native::check_shape(&parsed)?;
        CstRootNode::parse(text, &JSONC).map(Self).map_err(|error| Error::at(label, error))
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    /// Whether the document has the server's address or command, and not only rules for it.
    pub fn defines(&self, name: &str) -> bool {
        let entry = self.find(&["mcp", name]);
        entry.is_some_and(|entry| entry.get("url").or(entry.get("command")).is_some())
    }

    /// Rules that the document already has for that name stay.
    pub fn add(&self, name: &str, entry: Value) -> Result<(), Error> {
        check_name(name).map_err(|cause| Error::new(format!("`{name}` {cause}")))?;
        if self.defines(name) {
            let fix = "remove it first, or choose another name";
            return Err(Error::new(format!("there already is a server `{name}`; {fix}")));
        }
        match (self.find(&["mcp", name]), entry) {
            (Some(rules), Value::Object(entry)) => {
                entry.into_iter().for_each(|(key, value)| set(&rules, &key, value));
            }
            (_, entry) => set(&self.make(&["mcp"]), name, entry),
        }
        Ok(())
    }

    /// Returns whether there was an entry.
    pub fn remove(&self, name: &str) -> bool {
        self.find(&["mcp"]).is_some_and(|servers| unset(&servers, name))
    }

    /// Turns a server on as far as this document can, for one agent or for all. What other files
    /// say may still keep it off.
    pub fn enable(&self, name: &str, agent: Option<&str>, config: &Config) -> Result<(), Error> {
        let listing = config.listing(name)?;
        let was_off = listing.state != State::Enabled;
        if let (Some(suggestion), State::Suggested) = (Suggestion::named(name), &listing.state)
            && !self.defines(name)
        {
            self.add(name, json!({ "type": "remote", "url": suggestion.url }))?;
        }
        self.forget_disabled(name);
        self.clear_enabled(name);
        if is_off_in_an_import(listing) {
            set(&self.make(&["mcp", name]), "enabled", true.into());
        }

        let Some(agent) = agent else { return Ok(()) };
        if was_off {
            set(&self.make(&["mcp", name]), "agents", json!([agent]));
        }
        for (owner, key, entry) in
            [(["mcp", name], "agents", agent), (["agent", agent], "mcps", name)]
        {
            if let Some(list) = self.find(&owner).and_then(|owner| owner.array_value(key)) {
                give(&list, entry);
            }
        }
        Ok(())
    }

    pub fn disable(&self, name: &str, agent: Option<&str>, config: &Config) -> Result<(), Error> {
        config.listing(name)?;
        let Some(agent) = agent else {
            append(&self.make(&[]).array_value_or_set("disabled_mcps"), name);
            return Ok(());
        };
        let rules = self.make(&["agent", agent]);
        match rules.array_value("mcps") {
            Some(list) => append(&list, &format!("!{name}")),
            None => set(&rules, "mcps", json!(["*", format!("!{name}")])),
        }
        Ok(())
    }

    /// Takes the server off `disabled_mcps`.
    pub fn forget_disabled(&self, name: &str) {
        let Some(root) = self.find(&[]) else { return };
        if let Some(list) = root.array_value("disabled_mcps")
            && delete(&list, name)
            && list.elements().is_empty()
        {
            unset(&root, "disabled_mcps");
        }
    }

    /// Undoes the entry's `"enabled": false`.
    pub fn clear_enabled(&self, name: &str) {
        let Some(entry) = self.find(&["mcp", name]) else { return };
        if entry.get("enabled").and_then(|it| it.to_serde_value()) != Some(false.into()) {
            return;
        }
        unset(&entry, "enabled");
        if entry.properties().is_empty() {
            self.remove(name);
        }
    }

    /// The global rules, or one agent's.
    pub fn tools(&self, agent: Option<&str>) -> Vec<(String, Value)> {
        match self.find(&tools_path(agent)).and_then(|tools| tools.to_serde_value()) {
            Some(Value::Object(rules)) => rules.into_iter().collect(),
            _ => Vec::new(),
        }
    }

    /// `None` deletes the rule.
    pub fn set_tool(&self, agent: Option<&str>, pattern: &str, rule: Option<Value>) {
        let path = tools_path(agent);
        match (rule, self.find(&path)) {
            (Some(rule), _) => set(&self.make(&path), pattern, rule),
            (None, Some(tools)) => _ = unset(&tools, pattern),
            (None, None) => {}
        }
    }

    fn find(&self, path: &[&str]) -> Option<CstObject> {
        path.iter().try_fold(self.0.object_value()?, |object, key| object.object_value(key))
    }

    fn make(&self, path: &[&str]) -> CstObject {
        path.iter()
            .fold(self.0.object_value_or_set(), |object, key| object.object_value_or_set(key))
    }
}

fn is_off_in_an_import(listing: &Listing) -> bool {
    let Source { program, scope, .. } = listing.source;
    listing.is_off_by_entry && program != Program::Valetkey && scope != Scope::Given
}

fn tools_path(agent: Option<&str>) -> Vec<&str> {
    agent.map_or(vec!["tools"], |agent| vec!["agent", agent, "tools"])
}

/// Makes a list such as `["*", "!docs"]` hold `name`, and nothing else that it did not.
fn give(list: &CstArray, name: &str) {
    if holds(list, "!*") {
        list.elements().into_iter().for_each(CstNode::remove);
    }
    delete(list, &format!("!{name}"));
    if !holds(list, "*") {
        append(list, name);
    }
}

fn holds(list: &CstArray, text: &str) -> bool {
    list.elements().iter().any(|element| is(element, text))
}

fn is(element: &CstNode, text: &str) -> bool {
    element.to_serde_value().is_some_and(|value| value == text)
}

fn append(list: &CstArray, text: &str) {
    if !holds(list, text) {
        list.append(text.into());
    }
}

fn delete(list: &CstArray, text: &str) -> bool {
    list.elements().into_iter().filter(|it| is(it, text)).map(CstNode::remove).count() > 0
}

fn set(object: &CstObject, key: &str, value: Value) {
    match object.get(key) {
        Some(member) if member.to_serde_value().as_ref() == Some(&value) => {}
        Some(member) => member.set_value(input(value)),
        None => _ = object.append(key, input(value)),
    }
}

fn unset(object: &CstObject, key: &str) -> bool {
    object.get(key).map(|member| member.remove()).is_some()
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text),
        Value::Array(list) => CstInputValue::Array(list.into_iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.into_iter().map(|(key, it)| (key, input(it))).collect())
        }
    }
}
