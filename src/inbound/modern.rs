//! An agent of the modern era, each of whose requests says all that there is to know.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::relay::Relay;
use super::response::{self, Refusal, Response};
use super::{Door, Visit, read};
use crate::mcp::{Call, Caller, Capabilities, Conversation, Era, Failure, Json, Kind, Message};
use crate::mcp::{Method, Version, code, headers, meta};

pub fn is_modern(message: &Message, headers: &HeaderMap) -> bool {
    // Some clients open with a legacy `initialize` that names the modern version.
    message.meta_value(meta::VERSION).is_some()
        || (names_version(headers) && message.method() != Method::Initialize.name())
}

pub fn names_version(headers: &HeaderMap) -> bool {
    headers.get(headers::VERSION).is_some_and(|version| version == Version::MODERN.as_str())
}

pub async fn post(door: &Arc<Door>, visit: Visit, message: Message) -> Result<Response, Refusal> {
    if message.kind() == Kind::Response {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "This protocol version has no responses from clients",
        ));
    }
    if message.kind() == Kind::Notification {
        let method = read::method(&message, Era::Modern)?;
        // One without capabilities names no session at any server.
        return Ok(match caller(&visit, &message) {
            Ok(caller) => door.tell(Call::new(method, message, caller.into())).await,
            Err(_) => response::empty(StatusCode::ACCEPTED),
        });
    }
    let caller = caller(&visit, &message)?;
    headers::check(&message, &visit.head.headers, true)?;
    let method = read::method(&message, Era::Modern)?;
    let takes_events = visit.takes_events() || method == Method::Listen;
    let mut call = Call::new(method, message, caller.into());
    if method == Method::CallTool {
        call.param_headers = Some(Box::new(visit.head.headers));
    }
    Ok(Relay::start(door, call, &visit.key)?.respond(takes_events).await)
}

fn caller(visit: &Visit, request: &Message) -> Result<Caller, Failure> {
    let malformed = |key: &str, shape: &str| {
        Failure::invalid(code::INVALID_PARAMS, format!("params._meta must have {key} as {shape}"))
    };
    let version = request.meta_value(meta::VERSION).and_then(Json::as_str);
    let version = version.ok_or_else(|| malformed(meta::VERSION, "a string"))?;
    let mut in_header = visit.head.headers.get_all(headers::VERSION).iter();
    if in_header.next().is_none_or(|header| header != &*version) || in_header.next().is_some() {
        return Err(headers::mismatch(&headers::VERSION));
    }
    if version != Version::MODERN.as_str() {
        return Err(unsupported(&version));
    }
    let capabilities = request.meta_value(meta::CAPABILITIES).and_then(Capabilities::new);
    let level = request.meta_value(meta::LOG_LEVEL).filter(|level| !level.is_null());
    let level = level.map(|it| it.read().ok_or_else(|| malformed(meta::LOG_LEVEL, "a log level")));
    Ok(Caller {
        principal: visit.key.principal.clone(),
        conversation: Conversation::without_session(visit.key.principal.key),
        endpoint: visit.endpoint.clone(),
        version: Version::MODERN,
        capabilities: capabilities
            .ok_or_else(|| malformed(meta::CAPABILITIES, "an object of 4 KiB at most"))?,
        log_level: level.transpose()?,
        headers: visit.span_headers(),
    })
}

/// Legacy versions are not offered here, because they are reached by `initialize` and not by `_meta`.
pub fn unsupported(requested: &str) -> Failure {
    Failure::Invalid {
        code: code::UNSUPPORTED_VERSION,
        message: "Unsupported protocol version".into(),
        data: Some(json!({ "supported": [Version::MODERN], "requested": requested }).into()),
    }
}
