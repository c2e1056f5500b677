//! One broken server costs only its own tools.

use serde_json::{Value, json};

use super::{TOOLS_CHANGED, assert_runs, call, failure, only};
use crate::harness::{Answer, Era, Home, Mock, Sidecar, assert_mentions, eventually, text};

/// Serves `db` beside a healthy server, and checks what an agent learns. `why` must be among it.
async fn assert_costs_only_its_own_tools(entry: Value, why: &[&str]) {
    let healthy = Mock::http(Era::Modern).tools(&["go"]);
    let sidecar = Sidecar::start(json!({"mcp": {"db": entry, "well": healthy.entry()}})).await;

    for era in Era::BOTH {
        let agent = sidecar.agent(era).await;
        assert_mentions(agent.greeting["instructions"].as_str().unwrap(), why);
        assert_eq!(agent.tools().await, ["well_go"]);
        assert!(agent.list("prompts/list", "prompts", "name").await.is_empty());
        assert_eq!(text(&agent.call("well_go", json!({})).await), "ran go");

        let result = call(&agent, "echo").await;
        assert_mentions(failure(&result), &[&["db", "did not run"], why].concat());
        let error = agent.error("prompts/get", json!({"name": "db_plan"})).await;
        assert_mentions(error["message"].as_str().unwrap(), why);
    }
    assert_eq!(sidecar.metric("valetkey_server_up", &[("server", "db")]).await, 0.0);
    assert_eq!(sidecar.metric("valetkey_server_up", &[("server", "well")]).await, 1.0);
}

#[tokio::test]
async fn a_server_that_is_down() {
    let server = Mock::http(Era::Modern);
    server.site().stop().await;
    assert_costs_only_its_own_tools(server.entry(), &["refused"]).await;
}

#[tokio::test]
async fn a_server_that_only_fails() {
    let server = Mock::http(Era::Modern).script(|_| Some(Answer::status(503)));
    assert_costs_only_its_own_tools(server.entry(), &["503"]).await;
}

#[tokio::test]
async fn a_server_that_lacks_a_variable() {
    let server = Mock::http(Era::Modern);
    let entry = server.entry_with(json!({"headers": {"Authorization": "Bearer {env:DB_TOKEN}"}}));
    assert_costs_only_its_own_tools(entry, &["DB_TOKEN"]).await;
    assert!(server.all_seen().is_empty());
}

#[tokio::test]
async fn a_server_that_is_signed_out() {
    let server = Mock::http(Era::Modern).script(|seen| {
        let challenge = (http::StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]);
        (seen.path == "/mcp").then(|| Answer::http(challenge))
    });
    assert_costs_only_its_own_tools(server.entry(), &["valetkey auth db"]).await;
}

#[tokio::test]
async fn a_local_server_that_cannot_start() {
    let entry =
        json!({"type": "local", "command": ["sh", "-c", "echo no licence found >&2; exit 3"]});
    assert_costs_only_its_own_tools(entry, &["no licence found"]).await;
}

#[tokio::test]
async fn a_server_that_is_slow_to_list_is_reported_as_slow_and_its_tools_arrive_later() {
    let slow = Mock::http(Era::Modern)
        .script(|seen| (seen.method() == "tools/list").then_some(Answer::Hold));
    let healthy = Mock::http(Era::Modern).tools(&["go"]);
    let config = json!({"mcp": {"db": slow.entry(), "well": healthy.entry()}});
    let sidecar = Sidecar::start(config).await;

    let agent = sidecar.agent(Era::Modern).await;
    let mut changes = agent.listen(&[]).await;
    let alone = sidecar.connect("default", "/mcp/db", Era::Modern).await;
    let own_list = super::Pending::start(&alone, "tools/list", json!({}));
    assert_eq!(agent.tools().await, ["well_go"]);
    let greeting = sidecar.agent(Era::Modern).await.greeting;
    assert_mentions(greeting["instructions"].as_str().unwrap(), &["slow to list"]);
    sidecar.logged("slow to list").await;

    let late = json!({"tools": [{"name": "late", "inputSchema": {"type": "object"}}]});
    slow.set_result("tools/list", late.clone());
    slow.set_script(|_| None);
    for held in slow.all_held() {
        held.finish_with(late.clone()).await;
    }

    changes.until(TOOLS_CHANGED).await;
    eventually("the late tool", async || agent.tools().await == ["db_late", "well_go"]).await;
    let greeting = sidecar.agent(Era::Modern).await.greeting.to_string();
    assert!(!greeting.contains("slow"), "{greeting}");
    assert_ne!(own_list.events().await.finish().await["result"]["tools"], json!([]));
}

#[tokio::test]
async fn a_silent_server_delays_no_greeting_and_no_other_servers_call() {
    let silent = Mock::http(Era::Modern).script(|_| Some(Answer::Silence));
    let healthy = Mock::http(Era::Modern);
    let required = silent.entry_with(json!({"required": true}));
    let config = json!({"mcp": {"mute": required, "db": healthy.entry()}});
    let sidecar = Home::new().config(config).serve_unready().await;

    for era in Era::BOTH {
        let agent = sidecar.agent(era).await;
        assert_mentions(agent.greeting["instructions"].as_str().unwrap(), &["mute"]);
        assert_runs(&agent, "echo").await;
    }
}

#[tokio::test]
async fn the_sidecar_is_not_ready_until_a_required_server_has_answered() {
    let server = Mock::http(Era::Legacy);
    server.site().stop().await;
    let config = only(server.entry_with(json!({"required": true})));
    let sidecar = Home::new().config(config).serve_unready().await;
    failure(&call(&sidecar.agent(Era::Legacy).await, "echo").await);

    let (status, body) = sidecar.admin_get("/readyz").await;
    assert_eq!(status, 503);
    assert_mentions(&body, &["db"]);
    assert_eq!(sidecar.admin_get("/healthz").await.0, 200);

    server.site().resume();
    sidecar.ready().await;
}
