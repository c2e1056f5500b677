//! The HTTP headers in which a modern request repeats parts of its body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytestring::ByteString;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::failure::{Failure, code};
use super::message::Message;
use crate::json::Json;

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const PARAM_PREFIX: &str = "mcp-param-";

const KEYWORD: &str = "x-mcp-header";

/// An argument that a tool's schema tags with `x-mcp-header`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderParam {
    header: HeaderName,
    path: Vec<String>,
}

/// The headers that repeat parts of one request.
pub struct Mirror {
    method: Option<HeaderValue>,
    name: Option<HeaderValue>,
    params: Vec<(HeaderName, HeaderValue)>,
}

impl Mirror {
    pub fn of(request: &Message, params: &[HeaderParam]) -> Self {
        let header = |param: &HeaderParam| {
            Some((param.header.clone(), encode(spell(&param.argument(request)?)?.into())?))
        };
        Self {
            method: request.get("method").and_then(Json::to_shared_str).and_then(encode),
            name: subject(request).and_then(Json::to_shared_str).and_then(encode),
            params: params.iter().filter_map(header).collect(),
        }
    }

    pub fn add_to(&self, headers: &mut HeaderMap) {
        headers.extend(self.method.clone().map(|method| (METHOD, method)));
        headers.extend(self.name.clone().map(|name| (NAME, name)));
        headers.extend(self.params.iter().cloned());
    }
}

/// Checks `Mcp-Method` and `Mcp-Name` against the body. `required` is false in the legacy era.
pub fn check(request: &Message, headers: &HeaderMap, required: bool) -> Result<(), Failure> {
    for (name, expected) in
        [(METHOD, Some(request.method())), (NAME, subject(request).and_then(Json::as_str))]
    {
        if let Some(expected) = expected
            && (required || headers.contains_key(&name))
            && only_value(headers, &name) != Some(expected)
        {
            return Err(mismatch(&name));
        }
    }
    Ok(())
}

/// Checks the `Mcp-Param-*` headers against the arguments.
pub fn check_params(
    request: &Message,
    params: &[HeaderParam],
    headers: &HeaderMap,
) -> Result<(), Failure> {
    let differs = |param: &&HeaderParam| {
        let expected = param.argument(request).and_then(|value| spell(&value));
        let is_number = || param.argument(request).and_then(|value| value.read::<f64>());
        match (expected, only_value(headers, &param.header)) {
            (Some(expected), Some(sent)) => {
                expected != sent && is_number().is_none_or(|number| sent.parse() != Ok(number))
            }
            (Some(_), None) => true,
            (None, _) => headers.contains_key(&param.header),
        }
    };
    params.iter().find(differs).map_or(Ok(()), |param| Err(mismatch(&param.header)))
}

pub fn mismatch(header: &HeaderName) -> Failure {
    let message =
        format!("Header mismatch: {header} is missing, malformed or differs from the body");
    Failure::invalid(code::HEADER_MISMATCH, message)
}

/// The header parameters in a tool's input schema, or why they make the tool invalid.
pub(super) fn params_in(schema: &Json) -> Result<Vec<HeaderParam>, String> {
    let mut params = Vec::new();
    if schema.text().contains(KEYWORD) {
        let schema = schema.read().ok_or("its inputSchema is nested too deeply")?;
        collect_params(&schema, Some(&[]), &mut params)
            .map_err(|why| format!("an {KEYWORD} {why}"))?;
    }
    Ok(params)
}

/// `path` is `None` once the way from the root has passed anything but `properties`.
fn collect_params(
    schema: &Value,
    path: Option<&[String]>,
    params: &mut Vec<HeaderParam>,
) -> Result<(), &'static str> {
    let members = match schema {
        Value::Object(members) => members,
        Value::Array(items) => {
            return items.iter().try_for_each(|it| collect_params(it, None, params));
        }
        _ => return Ok(()),
    };
    for (keyword, value) in members {
        match (keyword.as_str(), value) {
            (KEYWORD, name) => {
                let param = HeaderParam::new(name, &schema["type"], path)?;
                if params.iter().any(|other| other.header == param.header) {
                    return Err("is used twice");
                }
                params.push(param);
            }
            ("properties", Value::Object(properties)) => {
                for (name, schema) in properties {
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    collect_params(schema, path.as_deref(), params)?;
                }
            }
            ("const" | "default" | "enum" | "examples", _) => {}
            _ => collect_params(value, None, params)?,
        }
    }
    Ok(())
}

impl HeaderParam {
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
fn subject(request: &Message) -> Option<&Json> {
    request.param(match &*request.method() {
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

fn encode(text: ByteString) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim_ascii().len() == text.len()
        && encoded_part(&text).is_none();
    if is_plain {
        return HeaderValue::from_maybe_shared(text.into_bytes()).ok();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text.as_bytes())).try_into().ok()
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
    use crate::json::Object;

    fn tagged(property: Value) -> Result<Vec<HeaderParam>, String> {
        params_in(&json!({ "properties": { "a": property } }).into())
    }

    #[test]
    fn mirrored_headers_pass_the_check_and_changed_ones_do_not() {
        let params =
            tagged(json!({ "properties": { "b": { "type": "string", KEYWORD: "B" } } })).unwrap();
        for value in ["plain", " padded ", "a\nb", "世界", "=?base64?x?=", ""] {
            let call = Object::default().with("name", value);
            let call = call.with("arguments", json!({ "a": { "b": value } }));
            let request = Message::request("tools/call", call);
            let mut headers = HeaderMap::new();
            Mirror::of(&request, &params).add_to(&mut headers);
            assert!(check(&request, &headers, true).is_ok(), "{value:?}");
            assert!(check_params(&request, &params, &headers).is_ok(), "{value:?}");

            headers.append(NAME, HeaderValue::from_static("other"));
            headers.remove("mcp-param-b");
            assert!(check(&request, &headers, false).is_err(), "{value:?}");
            assert!(check_params(&request, &params, &headers).is_err(), "{value:?}");
        }
    }

    #[test]
    fn header_parameters_that_the_specification_forbids_are_refused() {
        for property in [
            json!({ "type": "number", KEYWORD: "A" }),
            json!({ "type": "string", KEYWORD: "" }),
            json!({ "type": "string", KEYWORD: "A B" }),
            json!({ "items": { "type": "string", KEYWORD: "A" } }),
            json!({ "anyOf": [{ "properties": { "b": { "type": "string", KEYWORD: "A" } } }] }),
        ] {
            assert!(tagged(property.clone()).is_err(), "{property}");
        }
    }
}
