//! Either side may restart, and the agent need not reconnect.

use futures_util::future::join_all;
use serde_json::json;

use super::{TOOLS_CHANGED, assert_runs, call, failure, routes, routes_declaring, serve};
use crate::harness::{Agent, Answer, Era, Home, Mock, eventually, text};

async fn eventually_runs(agent: &Agent) {
    eventually("the server to be back", async || text(&call(agent, "echo").await) == "ran echo")
        .await;
}

#[tokio::test]
async fn calls_to_a_server_that_forgot_the_session_share_one_new_session_and_go_through() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;

    for agent in routes(&sidecar).await {
        assert_runs(&agent, "echo").await;
        let before = server.seen("tools/call").len();
        server.restart_as(Era::Legacy);

        join_all((0..8).map(|_| assert_runs(&agent, "echo"))).await;

        let calls = &server.seen("tools/call")[before..];
        let mut sessions: Vec<_> = calls.iter().map(|seen| seen.header("mcp-session-id")).collect();
        sessions.sort();
        sessions.dedup();
        assert!(sessions.len() <= 2, "{sessions:?}");
    }
}

#[tokio::test]
async fn a_remote_server_that_was_killed_is_used_again_when_it_is_back() {
    for server in [Mock::http(Era::Legacy), Mock::http(Era::Modern), Mock::sse()] {
        let sidecar = serve(&server).await;
        let agent = sidecar.agent(Era::Legacy).await;
        assert_runs(&agent, "echo").await;

        server.site().stop().await;
        failure(&call(&agent, "echo").await);
        server.restart_as(server.era());
        server.site().resume();

        eventually_runs(&agent).await;
    }
}

#[tokio::test]
async fn a_server_that_comes_up_late_announces_its_tools() {
    for era in Era::BOTH {
        let server = Mock::http(era);
        server.site().stop().await;
        let sidecar = serve(&server).await;
        let agent = sidecar.agent(era).await;
        let mut events = agent.listen(&[]).await;
        assert!(agent.tools().await.is_empty());

        server.site().resume();

        events.until(TOOLS_CHANGED).await;
        assert_eq!(agent.tools().await, ["db_echo", "db_hold"]);
        assert_runs(&agent, "echo").await;
    }
}

#[tokio::test]
async fn a_server_that_changes_its_era_is_followed() {
    for era in Era::BOTH {
        let server = Mock::http(Era::Legacy);
        let sidecar = serve(&server).await;
        let agent = sidecar.agent(era).await;
        assert_runs(&agent, "echo").await;

        // Error -32022 proves that the call did not run, so not even one fails.
        server.restart_as(Era::Modern);
        assert_runs(&agent, "echo").await;

        server.restart_as(Era::Legacy);
        eventually_runs(&agent).await;
    }
}

#[tokio::test]
async fn after_a_kill_a_new_process_serves_the_same_keys_and_sessions() {
    let server = Mock::http(Era::Legacy);
    let first = serve(&server).await;
    let agents = routes_declaring(&first, json!({"sampling": {}})).await;
    let (home, old_origin) = (first.home.clone(), first.url(""));
    drop(first);

    let second = home.serve().await;

    for mut agent in agents {
        agent.url = agent.url.replace(&old_origin, &second.url(""));
        let params = json!({"name": super::named(&agent, "hold")});
        let calling = agent.converse("tools/call", params, &|_| json!({"model": "remembered"}));
        let serving = async {
            let held = server.held().await;
            let reply = held.ask("sampling/createMessage", json!({"messages": []})).await;
            held.finish(reply["result"]["model"].as_str().unwrap()).await;
        };
        assert_eq!(text(&tokio::join!(calling, serving).0["result"]), "remembered");
    }
}

#[tokio::test]
async fn a_modern_server_that_is_slow_to_wake_is_not_given_up_when_it_refuses_initialize() {
    let mut asleep = true;
    let server = Mock::http(Era::Modern).script(move |seen| {
        (seen.method() == "server/discover" && std::mem::take(&mut asleep)).then_some(Answer::Hold)
    });
    let home = Home::new().config(json!({"mcp": {"db": server.entry()}}));
    let sidecar = home.serve_unready().await;
    let discovery = server.held().await;
    server.sees("initialize").await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;

    discovery
        .finish_with(json!({"supportedVersions": [Era::Modern.version()], "capabilities": {}}))
        .await;

    sidecar.logged("the server is up").await;
    assert!(!sidecar.logs().contains("unavailable"), "{}", sidecar.logs());
}
