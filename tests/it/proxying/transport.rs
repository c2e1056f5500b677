//! Faults that users of other proxies have met on the way to remote servers.

use std::time::Duration;

use http::StatusCode;
use serde_json::json;

use super::{assert_runs, call, failure, hold, only, serve};
use crate::harness::{Answer, Era, Home, Mock, Seen, Sidecar, assert_mentions, soon, text};

const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];

#[tokio::test]
async fn a_crlf_that_is_split_between_writes_ends_one_line() {
    for server in [Mock::http(Era::Legacy), Mock::http(Era::Modern), Mock::sse()] {
        let sidecar = serve(&server).await;
        let (call, held) = hold(&sidecar.agent(Era::Legacy).await, &server).await;

        let message = held.last_message("whole").to_string();
        let (front, back) = message.split_at(message.find(',').unwrap());
        for piece in [&format!("data: {front}\r"), "\n", &format!("data: {back}\r"), "\n\r", "\n"] {
            held.write(piece).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }

        assert_eq!(text(&call.result().await), "whole");
    }
}

#[tokio::test]
async fn events_without_data_and_comments_are_skipped() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;
    let (call, held) = hold(&sidecar.agent(Era::Legacy).await, &server).await;

    held.write("\u{feff}id: 1\ndata:\n\nid: 2\n\n: comment\n\nevent: ping\ndata: 12:00\n\n").await;
    held.finish("first").await;

    assert_eq!(text(&call.events().await.next().await["result"]), "first");
}

#[tokio::test]
async fn comment_lines_keep_a_silent_calls_stream_open() {
    let server = Mock::http(Era::Modern);
    let sidecar = serve(&server).await;
    let waits = Era::BOTH.map(async |era| {
        let agent = sidecar.agent(era).await;
        let request = agent.post(&agent.message("tools/call", json!({"name": "db_hold"})));
        let mut response = request.send().await.unwrap();
        assert!(response.chunk().await.unwrap().unwrap().starts_with(b":"));
    });

    // Agents give up on a call that is silent for a minute, which is also the limit of `soon`.
    soon("a comment line", futures_util::future::join_all(waits)).await;
}

#[tokio::test]
async fn a_legacy_server_is_found_however_it_takes_the_modern_probe() {
    let reactions: [fn() -> Answer; 6] = [
        || Answer::status(404),
        || Answer::status(405),
        || Answer::http((StatusCode::BAD_REQUEST, "Bad Request: no session")),
        || Answer::Error(-32601, "Method not found".into()),
        || Answer::status(500),
        || Answer::Silence,
    ];
    let cases = reactions.map(|reaction| (Mock::http(Era::Legacy), reaction));
    let silent_local = (Mock::stdio(Era::Legacy), reactions[5]);

    let checks = cases.into_iter().chain([silent_local]).map(async |(server, reaction)| {
        let server = server.script(move |seen| (seen.method() == "server/discover").then(reaction));
        let sidecar = serve(&server).await;
        assert_runs(&sidecar.agent(Era::Modern).await, "echo").await;
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn a_legacy_server_without_sessions_or_a_listening_stream_works() {
    let server = Mock::http(Era::Legacy).script(|seen| {
        let result = match seen.method() {
            "initialize" => json!({"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}}),
            "tools/list" => json!({"tools": [{"name": "echo"}]}),
            "tools/call" => json!({"content": [{"type": "text", "text": "ran echo"}]}),
            "notifications/initialized" => return Some(Answer::status(202)),
            _ => return Some(Answer::status(405)),
        };
        let message = json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result});
        Some(Answer::http((EVENTS, format!("data: {message}\n\n"))))
    });
    let sidecar = serve(&server).await;

    for agent in super::routes(&sidecar).await {
        assert_runs(&agent, "echo").await;
    }
    assert_eq!(server.seen("tools/call")[0].header("mcp-protocol-version"), Some("2025-03-26"));
}

#[tokio::test]
async fn a_stream_that_closes_after_an_event_id_is_resumed() {
    let mut id = json!(null);
    let server = Mock::http(Era::Legacy).script(move |seen| {
        if seen.tool() == "echo" {
            id = seen.message["id"].clone();
            return Some(Answer::http((EVENTS, "id: e1\nretry: 100\ndata:\n\n")));
        }
        let result = json!({"content": [{"type": "text", "text": "resumed"}]});
        let last = json!({"jsonrpc": "2.0", "id": id, "result": result});
        match seen.header("last-event-id")? {
            "e1" => Some(Answer::http((EVENTS, "id: e2\ndata:\n\n"))),
            _ => Some(Answer::http((EVENTS, format!("id: e3\ndata: {last}\n\n")))),
        }
    });
    let sidecar = serve(&server).await;

    for era in Era::BOTH {
        assert_eq!(text(&call(&sidecar.agent(era).await, "echo").await), "resumed");
    }
    assert_eq!(server.seen("tools/call").len(), 2);
}

async fn serve_with_a_credential(server: &Mock) -> Sidecar {
    let entry = server.entry_with(json!({"headers": {"X-Api-Key": "{env:DB_KEY}"}}));
    Home::new().config(only(entry)).env("DB_KEY", "k-0123456789abcdef").serve().await
}

#[tokio::test]
async fn a_redirect_to_another_origin_is_not_followed() {
    let elsewhere = Mock::http(Era::Modern);
    let moments: [fn(&Seen) -> bool; 2] = [|_| true, |seen| seen.tool() == "echo"];

    for status in
        [StatusCode::FOUND, StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT]
    {
        for redirects in moments {
            let location = elsewhere.url();
            let server = Mock::http(Era::Modern).script(move |seen| {
                redirects(seen).then(|| Answer::http((status, [("location", &*location)])))
            });
            let sidecar = serve_with_a_credential(&server).await;
            let result = call(&sidecar.agent(Era::Modern).await, "echo").await;
            assert_mentions(failure(&result), &["redirect"]);
        }
    }
    assert!(elsewhere.all_seen().is_empty());
}

#[tokio::test]
async fn an_sse_endpoint_at_another_origin_is_refused() {
    let elsewhere = Mock::sse();
    for endpoint in [elsewhere.url(), elsewhere.url().replace("http:", "")] {
        let server = Mock::sse().script(move |seen| {
            let event = format!("event: endpoint\ndata: {endpoint}\n\n");
            (seen.verb == "GET").then(|| Answer::http((EVENTS, event)))
        });
        let sidecar = serve_with_a_credential(&server).await;

        let result = call(&sidecar.agent(Era::Legacy).await, "echo").await;

        assert_mentions(failure(&result), &["origin"]);
    }
    assert!(elsewhere.all_seen().is_empty());
}

#[tokio::test]
async fn the_type_sse_skips_the_trying_and_every_request_has_the_credential() {
    let server = Mock::sse();
    let entry =
        json!({"type": "sse", "url": server.url(), "headers": {"X-Api-Key": "k-0123456789"}});
    let sidecar = Sidecar::start(only(entry)).await;

    assert_runs(&sidecar.agent(Era::Modern).await, "echo").await;

    for seen in server.all_seen() {
        assert!(seen.verb == "GET" || seen.path.starts_with("/messages"), "{seen:?}");
        assert_eq!(seen.header("x-api-key"), Some("k-0123456789"));
    }
}

#[tokio::test]
async fn a_redirect_within_the_origin_is_followed() {
    // Python frameworks answer a missing slash at the end in this way.
    let server = Mock::http(Era::Legacy).script(|seen| {
        let redirect = (StatusCode::TEMPORARY_REDIRECT, [("location", "/mcp/")]);
        (seen.path == "/mcp").then(|| Answer::http(redirect))
    });
    let sidecar = serve(&server).await;

    assert_runs(&sidecar.agent(Era::Legacy).await, "echo").await;

    assert_eq!(server.take_runs().len(), 1);
}
