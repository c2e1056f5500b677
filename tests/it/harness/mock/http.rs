//! A mock's two HTTP transports.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use super::outlet::{Framing, Outlet};
use super::state::Shared;
use super::{Answer, Seen};
use crate::harness::Era;

pub fn streamable(shared: &Arc<Shared>) -> Router {
    Router::new().fallback(handle_streamable).with_state(shared.clone())
}

pub fn sse(shared: &Arc<Shared>) -> Router {
    Router::new().fallback(handle_sse).with_state((shared.clone(), Streams::default()))
}

async fn handle_streamable(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let Some(seen) = read(request).await else { return StatusCode::BAD_REQUEST.into_response() };
    let answer = shared.arrive(&seen).unwrap_or_else(|| usual_answer(&shared, &seen));
    match answer {
        Answer::Http(response) => response,
        Answer::Silence => std::future::pending().await,
        Answer::Hold => {
            let (outlet, response) = event_stream();
            shared.deliver(seen, answer, outlet).await;
            response
        }
        _ => one_message(&shared, &seen, &answer),
    }
}

fn usual_answer(shared: &Shared, seen: &Seen) -> Answer {
    let mut state = shared.lock();
    if seen.path.starts_with("/.well-known") {
        return Answer::status(404);
    }
    if state.era == Era::Modern && seen.verb != Method::POST {
        return Answer::status(405);
    }
    if state.era == Era::Legacy && seen.method() != "initialize" {
        let Some(session) = seen.header("mcp-session-id") else {
            return Answer::http((StatusCode::BAD_REQUEST, "no session id"));
        };
        if !state.sessions.contains(session) {
            return Answer::status(404);
        }
        if seen.verb == Method::DELETE {
            state.sessions.remove(session);
            return Answer::status(204);
        }
        if seen.verb == Method::GET {
            let (outlet, response) = event_stream();
            state.listeners.push((outlet, Value::Null));
            return Answer::Http(response);
        }
    }
    state.usual_answer(seen).unwrap_or(Answer::status(202))
}

fn one_message(shared: &Shared, seen: &Seen, answer: &Answer) -> Response {
    let mut state = shared.lock();
    let body = state.message(seen, answer).unwrap();
    let mut response = Response::builder().header("content-type", "application/json");
    if state.era == Era::Modern && !matches!(answer, Answer::Result(_)) {
        let message: Value = serde_json::from_str(&body).unwrap_or_default();
        response = response.status(match message["error"]["code"].as_i64() {
            Some(-32601) => 404,
            Some(-32022..=-32020) => 400,
            _ => 200,
        });
    } else if state.era == Era::Legacy && seen.method() == "initialize" {
        let session = format!("mock-session-{}", state.next_number());
        response = response.header("mcp-session-id", &session);
        state.sessions.insert(session);
    }
    response.body(body.into()).unwrap()
}

/// The open streams of the SSE transport, by the path to which their messages are posted.
type Streams = Arc<Mutex<HashMap<String, Outlet>>>;

async fn handle_sse(
    State((shared, streams)): State<(Arc<Shared>, Streams)>,
    request: Request,
) -> Response {
    let Some(seen) = read(request).await else { return StatusCode::BAD_REQUEST.into_response() };
    let scripted = match shared.arrive(&seen) {
        Some(Answer::Http(response)) => return response,
        other => other,
    };
    if seen.verb == Method::GET && seen.path.starts_with("/mcp") {
        let (outlet, response) = event_stream();
        let path = format!("/messages?stream={}", shared.lock().next_number());
        outlet.write(format!("event: endpoint\ndata: {path}\n\n")).await;
        streams.lock().insert(path, outlet);
        return response;
    }
    let outlet = streams.lock().get(&seen.path).cloned();
    let Some(outlet) = outlet.filter(|outlet| !outlet.sender.is_closed()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    shared.respond(seen, scripted, outlet).await;
    StatusCode::ACCEPTED.into_response()
}

async fn read(request: Request) -> Option<Seen> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(to_bytes(body, usize::MAX).await.ok()?.into()).unwrap();
    Some(Seen {
        verb: head.method,
        path: head.uri.path_and_query()?.to_string(),
        headers: head.headers,
        message: serde_json::from_str(&body).unwrap_or_default(),
        body,
    })
}

fn event_stream() -> (Outlet, Response) {
    let (outlet, mut receiver) = Outlet::new(Framing::Events);
    let chunks = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
    let body = Body::from_stream(chunks.map(Ok::<_, Infallible>));
    (outlet, ([("content-type", "text/event-stream")], body).into_response())
}
