//! An agent of either era works with a server of either era, over any transport.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    CANCELLED, MIB, PROGRESS, Pending, assert_runs, call, cancel, hold, named, routes, serve,
};
use crate::harness::{Answer, Era, Events, Mock, Sidecar, text};

const LOG: &str = "notifications/message";

#[tokio::test]
async fn each_pair_carries_progress_as_it_happens_a_large_result_and_a_cancellation() {
    let large = "x".repeat(5 * MIB);
    for (kind, server) in Mock::of_every_kind() {
        let sidecar = serve(&server).await;
        for agent in routes(&sidecar).await {
            println!("{agent}, {kind} server");
            let (call, held) = hold(&agent, &server).await;
            held.progress(1, "half").await;
            let mut events = call.events().await;
            let expected = json!({"progressToken": "mine", "progress": 1, "message": "half"});
            assert_eq!(events.until(PROGRESS).await["params"], expected);
            held.finish(&large).await;
            assert!(text(&events.finish().await["result"]) == large);
            assert_eq!(events.next_text().await, None);

            let (call, held) = hold(&agent, &server).await;
            cancel(&agent, call.id.clone(), call).await;
            held.cancelled().await;
        }
    }
}

#[tokio::test]
async fn a_cancellation_reaches_only_its_server_under_that_servers_id() {
    let (db, other) = (Mock::http(Era::Legacy), Mock::http(Era::Legacy));
    let sidecar = Sidecar::start(json!({"mcp": {"db": db.entry(), "other": other.entry()}})).await;
    let agent = sidecar.agent(Era::Legacy).await;
    let bystander = Pending::start(&agent, "tools/call", json!({"name": "other_hold"}));
    let (call, held) = hold(&agent, &db).await;
    let elsewhere = other.held().await;
    assert_ne!(held.request.message["id"], call.id);

    agent.notify(CANCELLED, json!({"requestId": call.id})).await;

    held.cancelled().await;
    elsewhere.finish("untouched").await;
    assert_eq!(text(&bystander.result().await), "untouched");
    assert!(other.seen(CANCELLED).is_empty());
    assert_eq!(sidecar.audited("outcome", "cancelled").await["server"], "db");
}

#[tokio::test]
async fn two_conversations_that_use_the_same_ids_and_tokens_do_not_mix() {
    let server = Mock::stdio(Era::Legacy);
    let sidecar = serve(&server).await;
    let (one, two) = (sidecar.agent(Era::Legacy).await, sidecar.agent(Era::Legacy).await);
    let (first, first_held) = hold(&one, &server).await;
    let (second, second_held) = hold(&two, &server).await;
    assert_eq!(first.id, second.id);

    first_held.progress(1, "for one").await;
    second_held.progress(1, "for two").await;
    cancel(&one, first.id.clone(), first).await;
    first_held.cancelled().await;
    second_held.finish("two").await;

    let mut events = second.events().await;
    assert_eq!(events.next().await["params"]["message"], "for two");
    assert_eq!(text(&events.next().await["result"]), "two");
}

#[tokio::test]
async fn a_legacy_agents_disconnect_cancels_nothing() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;
    let agent = sidecar.agent(Era::Legacy).await;
    let (call, held) = hold(&agent, &server).await;
    held.progress(1, "").await;

    drop(call.events().await);
    assert_runs(&agent, "echo").await;
    held.progress(2, "").await;
    held.finish("done").await;

    assert_eq!(sidecar.audited("tool", "hold").await["outcome"], "ok");
    assert!(server.seen(CANCELLED).is_empty());
}

#[tokio::test]
async fn valetkey_itself_answers_ping_and_the_end_of_a_session() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;
    let agent = sidecar.connect("default", "/mcp/db", Era::Legacy).await;
    let neighbour = sidecar.connect("default", "/mcp/db", Era::Legacy).await;

    assert_eq!(agent.result("ping", json!({})).await, json!({}));
    assert!(matches!(Events::open(agent.http(Method::DELETE)).await.status, 200 | 204));

    assert_eq!(agent.begin("ping", json!({})).await.status, 404);
    assert_runs(&neighbour, "echo").await;
    assert!(server.seen("ping").is_empty());
}

#[tokio::test]
async fn log_messages_reach_an_agent_from_the_level_that_it_asked_for() {
    for server_era in Era::BOTH {
        let server = Mock::http(server_era);
        let sidecar = serve(&server).await;
        for agent in routes(&sidecar).await {
            let mut params = json!({"name": named(&agent, "hold")});
            if agent.era == Era::Legacy {
                agent.result("logging/setLevel", json!({"level": "warning"})).await;
            } else {
                params["_meta"] = json!({"io.modelcontextprotocol/logLevel": "warning"});
            }
            let call = Pending::start(&agent, "tools/call", params);
            let held = server.held().await;

            if server_era == Era::Modern {
                assert_eq!(
                    held.request.params()["_meta"]["io.modelcontextprotocol/logLevel"],
                    "warning"
                );
            } else {
                held.notify(LOG, json!({"level": "info", "data": "chatter"})).await;
            }
            held.notify(LOG, json!({"level": "error", "data": "trouble"})).await;
            assert_eq!(
                call.events().await.until(LOG).await["params"]["data"],
                "trouble",
                "{agent}"
            );
            held.finish("").await;
        }
    }
}

#[tokio::test]
async fn a_modern_agent_gets_no_log_messages_that_it_did_not_ask_for() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;
    let (call, held) = hold(&sidecar.agent(Era::Modern).await, &server).await;

    held.notify(LOG, json!({"level": "emergency", "data": "unasked"})).await;
    held.finish("done").await;

    assert_eq!(text(&call.events().await.next().await["result"]), "done");
}

#[tokio::test]
async fn a_legacy_agent_is_spared_what_its_era_cannot_hold() {
    let tool = json!({"name": "rows", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}});
    let result = json!({"content": [{"type": "text", "text": "[1]"}], "structuredContent": [1]});
    let server = Mock::http(Era::Modern)
        .result("tools/list", json!({"tools": [tool]}))
        .result("tools/call", result);
    let sidecar = serve(&server).await;

    for agent in routes(&sidecar).await {
        let listed = agent.result("tools/list", json!({})).await;
        let result = call(&agent, "rows").await;
        assert_eq!(text(&result), "[1]");
        assert_eq!(listed["tools"][0]["outputSchema"].is_null(), agent.era == Era::Legacy);
        assert_eq!(result["structuredContent"].is_null(), agent.era == Era::Legacy);
    }
}

#[tokio::test]
async fn a_legacy_server_gets_no_modern_meta_and_its_error_codes_are_mapped() {
    let server = Mock::http(Era::Legacy).script(|seen| {
        (seen.method() == "resources/read").then(|| Answer::Error(-32002, "No such thing".into()))
    });
    let sidecar = serve(&server).await;

    for (era, code) in [(Era::Legacy, -32002), (Era::Modern, -32602)] {
        let agent = sidecar.connect("default", "/mcp/db", era).await;
        assert_eq!(agent.error("resources/read", json!({"uri": "db://x"})).await["code"], code);
    }
    let sent = server.seen("resources/read").pop().unwrap();
    assert!(!sent.body.contains("io.modelcontextprotocol/protocolVersion"), "{}", sent.body);
    assert_eq!(sent.header("mcp-protocol-version"), Some("2025-11-25"));
}

fn marking(header: &str) -> Value {
    let properties = json!({"region": {"type": "string", "x-mcp-header": header}});
    json!({"tools": [{"name": "query", "inputSchema": {"type": "object", "properties": properties}}]})
}

#[tokio::test]
async fn marked_arguments_are_checked_on_the_way_in_and_mirrored_on_the_way_out() {
    let server = Mock::http(Era::Modern).result("tools/list", marking("Region"));
    let sidecar = serve(&server).await;
    let encoded = "=?base64?WsO8cmljaA==?=";

    for agent in routes(&sidecar).await {
        let params = json!({"name": named(&agent, "query"), "arguments": {"region": "Zürich"}});
        let post = || agent.post(&agent.message("tools/call", params.clone()));
        let mut request = post();
        if agent.era == Era::Modern {
            for wrong in [post(), post().header("mcp-param-region", "Bern")] {
                let mut answer = Events::open(wrong).await;
                assert_eq!(
                    (answer.status, &answer.next().await["error"]["code"]),
                    (400, &json!(-32020))
                );
            }
            request = request.header("mcp-param-region", encoded);
        }
        assert_eq!(text(&Events::open(request).await.finish().await["result"]), "ran query");
    }

    let sent = server.seen("tools/call");
    assert_eq!(sent.len(), 4);
    for call in sent {
        let headers = ["mcp-method", "mcp-name", "mcp-param-region"].map(|name| call.header(name));
        assert_eq!(headers, ["tools/call", "query", encoded].map(Some));
    }
}

#[tokio::test]
async fn after_a_header_mismatch_the_marks_are_read_again_and_the_call_goes_through() {
    let server = Mock::http(Era::Modern).result("tools/list", marking("Region")).script(|seen| {
        let is_stale = seen.tool() == "query" && seen.header("mcp-param-zone").is_none();
        is_stale.then(|| Answer::Error(-32020, "Mcp-Param-Zone is missing".into()))
    });
    let sidecar = serve(&server).await;
    let agent = sidecar.agent(Era::Legacy).await;
    agent.tools().await;

    server.set_result("tools/list", marking("Zone"));

    assert_eq!(text(&agent.call("db_query", json!({"region": "eu"})).await), "ran query");
}

#[tokio::test]
async fn a_modern_agents_notifications_are_translated_and_cancel_no_other_call() {
    for server in [Mock::http(Era::Legacy), Mock::stdio(Era::Legacy)] {
        let sidecar = serve(&server).await;
        let agent = sidecar.connect("default", "/mcp/db", Era::Modern).await;
        let (_pending, held) = hold(&agent, &server).await;

        for method in [CANCELLED, "notifications/acme/seen"] {
            let mut message =
                agent.message(method, json!({"requestId": held.request.message["id"]}));
            agent.notify(method, message["params"].take()).await;
        }

        assert_eq!(server.sees("notifications/acme/seen").await.params().get("_meta"), None);
        assert_eq!(server.seen(CANCELLED).len(), 0);
    }
}
