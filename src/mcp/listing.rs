//! Lists of tools, prompts, resources and resource templates.

use std::sync::Arc;

use super::headers::{self, Mark};
use super::json::{Json, Object};
use super::message::Message;
use super::protocol::Era;
use super::translate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

/// Every page of one list.
#[derive(Clone, Debug)]
pub struct Listing {
    pub kind: ListKind,
    pub entries: Vec<Arc<Entry>>,
    /// The result's other members.
    pub rest: Object,
    /// The servers that a merged list lacks, each with the cause.
    pub left_out: Vec<(Arc<str>, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The name, or for a resource its URI or template.
    pub name: String,
    pub definition: Object,
    pub read_only: bool,
    /// The arguments that a modern request repeats in headers.
    pub marks: Vec<Mark>,
}

impl ListKind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    /// The member of the result that holds the entries.
    pub fn member(self) -> &'static str {
        match self {
            Self::Templates => "resourceTemplates",
            _ => self.capability(),
        }
    }

    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    /// The notification that says that this list has changed.
    pub fn change_notice(self) -> &'static str {
        match self {
            Self::Tools => "notifications/tools/list_changed",
            Self::Prompts => "notifications/prompts/list_changed",
            Self::Resources | Self::Templates => "notifications/resources/list_changed",
        }
    }

    /// The member of a `subscriptions/listen` filter that asks for that notification.
    pub fn change_filter(self) -> &'static str {
        match self {
            Self::Tools => "toolsListChanged",
            Self::Prompts => "promptsListChanged",
            Self::Resources | Self::Templates => "resourcesListChanged",
        }
    }

    fn naming_member(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }
}

impl Listing {
    pub fn new(kind: ListKind, entries: Vec<Arc<Entry>>) -> Self {
        Self { kind, entries, rest: Object::default(), left_out: Vec::new() }
    }

    pub fn into_message(self) -> Message {
        let entries = Json::array(self.entries.iter().map(|entry| entry.definition.clone()));
        Message::success(self.rest.with(self.kind.member(), entries))
    }
}

impl Entry {
    /// Reads one element of a list for an agent of the era `reader`, and repairs what it can.
    /// Most agents drop a whole list over one malformed tool, so the error says why to leave it out.
    pub fn parse(kind: ListKind, element: &Json, reader: Era) -> Result<Self, String> {
        let mut definition = element.detached().to_object().ok_or("an entry is not an object")?;
        let member = kind.naming_member();
        let name = definition.get_str(member).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| format!("an entry has no {member}"))?.into_owned();
        if definition.iter().filter(|(own, _)| *own == member).count() > 1 {
            return Err(format!("{name} has two names"));
        }
        // Optional members are left out, never null, but many serializers write them so.
        definition.retain(|name, value| !(value.is_null() && OPTIONAL.contains(&name)));
        let mut entry = Self { name, definition, read_only: false, marks: Vec::new() };
        if kind == ListKind::Tools {
            entry.read_tool(reader).map_err(|reason| format!("{}: {reason}", entry.name))?;
        }
        Ok(entry)
    }

    #[must_use]
    pub fn renamed(&self, name: String) -> Self {
        let definition = self.definition.clone().with("name", name.as_str());
        Self { name, definition, read_only: self.read_only, marks: self.marks.clone() }
    }

    fn read_tool(&mut self, reader: Era) -> Result<(), String> {
        let tool = &mut self.definition;
        let is_text = |name| tool.get(name).is_none_or(|value| value.text().starts_with('"'));
        if !is_text("description") || !is_text("title") {
            return Err("its description or title is not a string".into());
        }
        if tool.get("annotations").is_some_and(|annotations| !annotations.is_object()) {
            return Err("its annotations are not an object".into());
        }
        repair_input_schema(tool)?;
        if reader == Era::Legacy {
            translate::tool_for_legacy(tool);
        }
        self.marks = tool.get("inputSchema").map_or(Ok(Vec::new()), headers::marks)?;
        let annotations = tool.get_object("annotations").unwrap_or_default();
        self.read_only = annotations.get("readOnlyHint").is_some_and(Json::is_true);
        Ok(())
    }
}

const OPTIONAL: [&str; 8] = [
    "description",
    "title",
    "inputSchema",
    "outputSchema",
    "annotations",
    "icons",
    "arguments",
    "_meta",
];

fn repair_input_schema(tool: &mut Object) -> Result<(), &'static str> {
    let mut schema = match tool.get("inputSchema") {
        Some(schema) => schema.to_object().ok_or("its inputSchema is not an object")?,
        None => Object::default(),
    };
    let original = schema.clone();
    schema.retain(|name, value| {
        !(value.is_null() && ["type", "properties", "required"].contains(&name))
    });
    match schema.get("type").map(Json::as_str) {
        None => schema.set("type", "object"),
        Some(Some(kind)) if kind == "object" => {}
        Some(_) => return Err("its inputSchema does not describe an object"),
    }
    if schema.get("properties").is_some_and(|properties| !properties.is_object()) {
        return Err("its inputSchema's properties are not an object");
    }
    if schema.get("required").is_some_and(|names| names.read::<Vec<String>>().is_none()) {
        return Err("its inputSchema's required is not a list of names");
    }
    if schema != original {
        tool.set("inputSchema", schema);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tool(definition: serde_json::Value) -> Result<String, String> {
        let entry = Entry::parse(ListKind::Tools, &definition.into(), Era::Legacy)?;
        Ok(entry.definition.to_string())
    }

    #[test]
    fn a_missing_schema_or_type_is_filled_in() {
        let repaired = r#"{"name":"a","inputSchema":{"type":"object"}}"#;
        assert_eq!(tool(json!({ "name": "a", "description": null })).unwrap(), repaired);
        assert_eq!(
            tool(json!({ "name": "a", "inputSchema": { "required": null } })).unwrap(),
            repaired
        );
    }

    #[test]
    fn a_tool_beyond_repair_is_left_out_with_the_reason() {
        assert!(tool(json!({ "title": "a" })).unwrap_err().contains("no name"));
        let array = json!({ "name": "a", "inputSchema": { "type": "array" } });
        assert!(tool(array).unwrap_err().starts_with("a: its inputSchema"));
    }
}
