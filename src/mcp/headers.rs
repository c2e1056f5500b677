//! The HTTP headers in which a modern request repeats parts of its body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::failure::{Failure, code};
use super::json::Json;
use super::message::Message;

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
pub const PARAM_PREFIX: &str = "mcp-param-";

const MARK: &str = "x-mcp-header";

/// An argument that a tool's schema marks with `x-mcp-header`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    header: HeaderName,
    path: Vec<String>,
}

/// Adds the headers that mirror `request`.
pub fn mirror(request: &Message, marks: &[Mark], headers: &mut HeaderMap) {
    headers.extend(encode(&request.method()).map(|method| (METHOD, method)));
    headers.extend(subject(request).and_then(|name| encode(&name)).map(|name| (NAME, name)));
    for mark in marks {
        let value = mark.argument(request).and_then(|value| encode(&spell(&value)?));
        headers.extend(value.map(|value| (mark.header.clone(), value)));
    }
}

/// Checks `Mcp-Method` and `Mcp-Name` against the body. `required` is false in the legacy era.
pub fn check(request: &Message, headers: &HeaderMap, required: bool) -> Result<(), Failure> {
    for (name, expected) in [(METHOD, Some(request.method())), (NAME, subject(request))] {
        if let Some(expected) = expected
            && (required || headers.contains_key(&name))
            && only_value(headers, &name) != Some(expected)
        {
            return Err(mismatch(&name));
        }
    }
    Ok(())
}

/// Checks the `Mcp-Param-*` headers against the marked arguments.
pub fn check_marks(request: &Message, marks: &[Mark], headers: &HeaderMap) -> Result<(), Failure> {
    let differs = |mark: &&Mark| {
        let expected = mark.argument(request).and_then(|value| spell(&value));
        let is_number = || mark.argument(request).and_then(|value| value.read::<f64>());
        match (expected, only_value(headers, &mark.header)) {
            (Some(expected), Some(sent)) => {
                expected != sent && is_number().is_none_or(|number| sent.parse() != Ok(number))
            }
            (Some(_), None) => true,
            (None, _) => headers.contains_key(&mark.header),
        }
    };
    marks.iter().find(differs).map_or(Ok(()), |mark| Err(mismatch(&mark.header)))
}

pub fn mismatch(header: &HeaderName) -> Failure {
    let message =
        format!("Header mismatch: {header} is missing, malformed or differs from the body");
    Failure::invalid(code::HEADER_MISMATCH, message)
}

/// The marks in a tool's input schema, or why they make the tool invalid.
pub(super) fn marks(schema: &Json) -> Result<Vec<Mark>, String> {
    let mut marks = Vec::new();
    if schema.text().contains(MARK) {
        let schema = schema.read().ok_or("its inputSchema is nested too deeply")?;
        collect_marks(&schema, Some(&[]), &mut marks).map_err(|why| format!("an {MARK} {why}"))?;
    }
    Ok(marks)
}

/// `path` is `None` once the way from the root has passed anything but `properties`.
fn collect_marks(
    schema: &Value,
    path: Option<&[String]>,
    marks: &mut Vec<Mark>,
) -> Result<(), &'static str> {
    let members = match schema {
        Value::Object(members) => members,
        Value::Array(items) => {
            return items.iter().try_for_each(|it| collect_marks(it, None, marks));
        }
        _ => return Ok(()),
    };
    for (keyword, value) in members {
        match (keyword.as_str(), value) {
            (MARK, name) => {
                let mark = Mark::new(name, &schema["type"], path)?;
                if marks.iter().any(|other| other.header == mark.header) {
                    return Err("is used twice");
                }
                marks.push(mark);
            }
            ("properties", Value::Object(properties)) => {
                for (name, schema) in properties {
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    collect_marks(schema, path.as_deref(), marks)?;
                }
            }
            ("const" | "default" | "enum" | "examples", _) => {}
            _ => collect_marks(value, None, marks)?,
        }
    }
    Ok(())
}

impl Mark {
    fn new(name: &Value, kind: &Value, path: Option<&[String]>) -> Result<Self, &'static str> {
        let path = path.filter(|path| !path.is_empty()).ok_or("is not on a plain property")?;
        let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
        let is_plain =
            |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
        if !kinds.iter().any(is_plain) || !kinds.iter().all(|it| is_plain(it) || it == "null") {
            return Err("is not on a string, integer or boolean");
        }
        let name = name.as_str().filter(|name| !name.is_empty());
        let header = name.and_then(|name| format!("{PARAM_PREFIX}{name}").parse().ok());
        Ok(Self { header: header.ok_or("is no header name")?, path: path.to_vec() })
    }

    fn argument(&self, request: &Message) -> Option<Json> {
        let arguments = request.param("arguments")?.clone();
        self.path.iter().try_fold(arguments, |value, name| value.to_object()?.remove(name))
    }
}

/// What `Mcp-Name` repeats.
fn subject(request: &Message) -> Option<Cow<'_, str>> {
    request.param_str(match &*request.method() {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        "tasks/get" | "tasks/update" | "tasks/cancel" => "taskId",
        _ => return None,
    })
}

/// A string, number or boolean as a header spells it.
fn spell(value: &Json) -> Option<String> {
    let text = value.text();
    match text.as_bytes().first()? {
        b'"' => value.as_str().map(Cow::into_owned),
        b'{' | b'[' | b'n' => None,
        _ => Some(text.strip_suffix(".0").unwrap_or(&text).to_owned()),
    }
}

fn encode(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && encoded_part(text).is_none();
    if is_plain {
        return text.try_into().ok();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).try_into().ok()
}

/// The decoded value, if the header is there once and is well formed.
fn only_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, str>> {
    let mut values = headers.get_all(name).iter();
    let text = values.next().filter(|_| values.next().is_none())?.to_str().ok()?;
    let Some(encoded) = encoded_part(text) else { return Some(text.into()) };
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
}

fn encoded_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mcp::Object;

    fn marked(property: Value) -> Result<Vec<Mark>, String> {
        marks(&json!({ "properties": { "a": property } }).into())
    }

    #[test]
    fn mirrored_headers_pass_the_check_and_changed_ones_do_not() {
        let marks =
            marked(json!({ "properties": { "b": { "type": "string", MARK: "B" } } })).unwrap();
        for value in ["plain", " padded ", "a\nb", "世界", "=?base64?x?=", ""] {
            let params = Object::default().with("name", value);
            let params = params.with("arguments", json!({ "a": { "b": value } }));
            let request = Message::request("tools/call", params);
            let mut headers = HeaderMap::new();
            mirror(&request, &marks, &mut headers);
            assert!(check(&request, &headers, true).is_ok(), "{value:?}");
            assert!(check_marks(&request, &marks, &headers).is_ok(), "{value:?}");

            headers.append(NAME, HeaderValue::from_static("other"));
            headers.remove("mcp-param-b");
            assert!(check(&request, &headers, false).is_err(), "{value:?}");
            assert!(check_marks(&request, &marks, &headers).is_err(), "{value:?}");
        }
    }

    #[test]
    fn marks_that_the_specification_forbids_are_refused() {
        for property in [
            json!({ "type": "number", MARK: "A" }),
            json!({ "type": "string", MARK: "" }),
            json!({ "type": "string", MARK: "A B" }),
            json!({ "items": { "type": "string", MARK: "A" } }),
            json!({ "anyOf": [{ "properties": { "b": { "type": "string", MARK: "A" } } }] }),
        ] {
            assert!(marked(property.clone()).is_err(), "{property}");
        }
    }
}
