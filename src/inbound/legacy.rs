//! An agent of the legacy era: a handshake, a session id, and a GET stream.

mod session_id;

use std::sync::Arc;

use http::StatusCode;

use self::session_id::Session;
use super::relay::Relay;
use super::response::{self, Refusal, Response};
use super::{Door, Visit, modern, read};
use crate::mcp::{Call, Caller, Capabilities, Conversation, Era, Failure, Filter, Json, Kind};
use crate::mcp::{Message, Method, Object, SpanHeaders, Version, code, headers, notice};

pub async fn post(door: &Arc<Door>, visit: Visit, message: Message) -> Result<Response, Refusal> {
    if message.kind() == Kind::Request && message.method() == Method::Initialize.name() {
        return Box::pin(initialize(door, visit, message)).await;
    }
    let session = session(door, &visit)?;
    let conversation = session.conversation;
    if message.kind() == Kind::Response {
        door.conversations.answer(visit.key.principal.key, message);
        return Ok(response::empty(StatusCode::ACCEPTED));
    }
    headers::check(&message, &visit.head.headers, false)?;
    let method = match read::method(&message, Era::Legacy) {
        Err(failure) if message.kind() == Kind::Request => return Err(Refusal::in_band(failure)),
        method => method?,
    };
    if method == Method::SetLevel {
        let no_level =
            || Failure::invalid(code::INVALID_PARAMS, "params.level must be a log level");
        let level = message.param("level").and_then(Json::read);
        door.conversations
            .set_log_level(conversation, level.ok_or_else(|| Refusal::in_band(no_level()))?);
    }
    if method != Method::Notify {
        let call = Call::new(method, message, caller(door, &visit, session));
        return Ok(Relay::start(door, call, &visit.key)?.respond(visit.takes_events()).await);
    }
    if message.method() != notice::CANCELLED {
        return Ok(door.tell(Call::new(method, message, caller(door, &visit, session))).await);
    }
    door.conversations.cancel(conversation, message.param("requestId"));
    Ok(response::empty(StatusCode::ACCEPTED))
}

pub async fn get(door: &Arc<Door>, visit: Visit) -> Result<Response, Refusal> {
    // An agent without a session has no stream, and takes a 405 for that.
    if !visit.head.headers.contains_key(headers::SESSION_ID) {
        return Err(Refusal::method_not_allowed("POST"));
    }
    let listen = Message::notification(Method::Listen.name(), Filter::all_lists().params());
    let call = Call::new(Method::Listen, listen, caller(door, &visit, session(door, &visit)?));
    Relay::start(door, call, &visit.key)?.respond_with_stream().await
}

pub async fn delete(door: &Arc<Door>, visit: Visit) -> Result<Response, Refusal> {
    if !visit.head.headers.contains_key(headers::SESSION_ID) {
        return Err(Refusal::method_not_allowed("POST"));
    }
    let session = session(door, &visit)?;
    door.conversations.end(session.conversation);
    let farewell = Message::notification("", Object::default());
    door.tell(Call::new(Method::EndSession, farewell, caller(door, &visit, session))).await;
    Ok(response::empty(StatusCode::OK))
}

async fn initialize(door: &Arc<Door>, visit: Visit, request: Message) -> Result<Response, Refusal> {
    let wanted = request.param_str("protocolVersion").and_then(|name| Version::parse_legacy(&name));
    let capabilities =
        request.param("capabilities").map_or(Capabilities::NONE, Capabilities::trimmed);
    let version = wanted.unwrap_or(Version::LATEST_LEGACY);
    let session = Session::begin(visit.key.principal.key, version, capabilities);
    let id = session.id.clone();

    let call = Call::new(Method::Initialize, request, caller(door, &visit, session));
    let mut response = Relay::start(door, call, &visit.key)?.respond(false).await;
    if response.status().is_success() {
        response.headers_mut().extend(id.map(|id| (headers::SESSION_ID, id)));
    }
    Ok(response)
}

/// A request without a session id is served too, as one from a client that can answer nothing.
fn session(door: &Door, visit: &Visit) -> Result<Session, Refusal> {
    let key = visit.key.principal.key;
    let named = visit.head.headers.get(headers::VERSION).map(|header| {
        let name = String::from_utf8_lossy(header.as_bytes());
        Version::parse(&name).ok_or_else(|| modern::unsupported(&name))
    });
    let version = named.transpose()?.unwrap_or(Version::UNNAMED);
    let Some(id) = visit.head.headers.get(headers::SESSION_ID) else {
        let (conversation, capabilities) = (Conversation::without_session(key), Capabilities::NONE);
        return Ok(Session { id: None, conversation, version, capabilities });
    };
    let session =
        Session::rebuild(key, id).filter(|it| !door.conversations.has_ended(it.conversation));
    session.ok_or_else(|| {
        Refusal::new(StatusCode::NOT_FOUND, "The session has ended; initialize again")
    })
}

fn caller(door: &Door, visit: &Visit, session: Session) -> Arc<Caller> {
    Arc::new(Caller {
        principal: visit.key.principal.clone(),
        conversation: session.conversation,
        endpoint: visit.endpoint.clone(),
        version: session.version,
        capabilities: session.capabilities,
        log_level: door.conversations.log_level(session.conversation),
        headers: SpanHeaders { session_id: session.id, ..visit.span_headers() },
    })
}
