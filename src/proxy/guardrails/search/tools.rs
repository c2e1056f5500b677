//! `search_tool` and `use_tool` as the model meets them: their definitions and their arguments.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::mcp::{Call, Entry, Failure, Json, Message, Object};

pub const SEARCH_TOOL: &str = "search_tool";
pub const USE_TOOL: &str = "use_tool";

const LONGEST_QUERY: usize = 1000;

pub fn search_tool(servers: &[&str]) -> Arc<Entry> {
    let description = format!(
        "Finds tools of these servers: {}. Returns the best matches with their input schemas. \
         Call one with {USE_TOOL}. It matches words, so if none fits, try synonyms.",
        if servers.is_empty() { "none".to_owned() } else { servers.join(", ") }
    );
    let query =
        json!({ "type": "string", "description": "A few words on what to do, or a tool's name" });
    tool(SEARCH_TOOL, &description, json!({ "query": query }), "query", true)
}

pub fn use_tool() -> Arc<Entry> {
    let description = format!("Calls a tool that {SEARCH_TOOL} has found.");
    let properties = json!({
        "name": { "type": "string", "description": "The tool's full name" },
        "arguments": {
            "type": "object",
            "description": "The tool's arguments, by its input schema",
            "additionalProperties": true,
        },
    });
    tool(USE_TOOL, &description, properties, "name", false)
}

fn tool(name: &str, text: &str, properties: Value, required: &str, read_only: bool) -> Arc<Entry> {
    let schema = json!({ "type": "object", "properties": properties, "required": [required] });
    let definition = Object::default()
        .with("name", name)
        .with("description", text)
        .with("inputSchema", schema)
        .with("annotations", json!({ "readOnlyHint": read_only }));
    Arc::new(Entry { name: name.to_owned(), definition, read_only, marks: Vec::new() })
}

/// Some agents show the model nothing but the instructions until it looks for a tool.
pub fn introduce(hello: &mut Message) {
    let Some(result) = hello.object_mut("result") else { return };
    let Some(servers) = result.get_str("instructions") else { return };
    let text =
        format!("Find tools with {SEARCH_TOOL}, and call them with {USE_TOOL}.\n\n{servers}");
    result.set("instructions", text.as_str());
}

/// Has the metrics and the audit line name one of valetkey's own tools, which has no server.
pub fn note_own(call: &Call, tool: Arc<Entry>) {
    let mut record = call.trail.record();
    (record.server, record.tool) = (Some("".into()), Some(tool));
}

pub fn query(call: &Call) -> Result<String, Failure> {
    let query = arguments(call).get_str("query").map(String::from);
    query.filter(|query| query.chars().nth(LONGEST_QUERY).is_none()).ok_or_else(|| {
        Failure::Refused(format!(
            "{SEARCH_TOOL} takes `query`, a text of at most {LONGEST_QUERY} characters."
        ))
    })
}

/// The call of the tool that a call of `use_tool` names.
pub fn unwrap(mut call: Call) -> Result<Call, Failure> {
    let given = arguments(&call);
    let (name, inner) = (given.get_str("name"), given.get("arguments"));
    // A stray member is most likely an argument in the wrong place, and must not be dropped in silence.
    let is_all = given.iter().count() == 1 + usize::from(inner.is_some());
    let inner = inner.filter(|inner| !inner.is_null());
    let Some(name) = name.filter(|_| is_all && inner.is_none_or(Json::is_object)) else {
        note_own(&call, use_tool());
        return Err(Failure::Refused(format!(
            "{USE_TOOL} takes `name`, the tool's name, and `arguments`, an object that holds all of \
             the tool's own arguments. It takes nothing else."
        )));
    };
    call.request.set_param("name", &*name);
    call.request.set_param("arguments", inner.cloned().unwrap_or(Object::default().into()));
    // The agent's headers describe the call of `use_tool`.
    call.param_headers = None;
    Ok(call)
}

fn arguments(call: &Call) -> Object {
    call.request.param("arguments").and_then(Json::to_object).unwrap_or_default()
}
