//! Rules from files and variables, as an agent meets them.

use serde_json::json;

use super::{PROJECT_FILE, USER_FILE, allows, inspect, load, remote};
use crate::harness::{Era, Home, Mock, text};

#[tokio::test]
async fn only_claude_has_sentry_and_not_its_one_hidden_tool() {
    let sentry = Mock::http(Era::Legacy).tools(&["find_issues", "update_issue"]);
    let home = Home::new().env("VALETKEY_AGENTS", "claude,codex").config(json!({
        "mcp": {"sentry": sentry.entry()},
        "tools": {"sentry_*": false},
        "agent": {"claude": {"tools": {"sentry_*": true, "sentry_update_issue": false}}},
    }));
    let sidecar = home.serve().await;
    let claude = sidecar.connect("claude", "/mcp", Era::Modern).await;
    let codex = sidecar.connect("codex", "/mcp", Era::Legacy).await;

    assert_eq!(claude.tools().await, ["sentry_find_issues"]);
    assert_eq!(codex.tools().await, [""; 0]);
    for (agent, tool) in [(&claude, "sentry_update_issue"), (&codex, "sentry_find_issues")] {
        assert_eq!(agent.error("tools/call", json!({"name": tool})).await["code"], -32602);
    }
    assert_eq!(text(&claude.call("sentry_find_issues", json!({})).await), "ran find_issues");
    assert_eq!(sentry.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn an_agents_list_gives_and_takes_away_servers() {
    let server = Mock::http(Era::Modern).tools(&["t"]);
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("all", &["*"], &["a_t", "b_t", "c_t"]),
        ("most", &["*", "!a"], &["b_t", "c_t"]),
        ("two", &["a", "b"], &["a_t", "b_t"]),
        ("empty", &[], &[]),
        ("barred", &["!*"], &[]),
        ("torn", &["a", "!a"], &[]),
    ];
    let agents: serde_json::Value =
        cases.iter().map(|(name, mcps, _)| (*name, json!({"mcps": mcps}))).collect();
    let servers = json!({"a": server.entry(), "b": server.entry(), "c": server.entry()});
    let home = Home::new()
        .config(json!({"mcp": servers, "agent": agents}))
        .env("VALETKEY_AGENTS", cases.map(|case| case.0).join(","));
    let sidecar = home.serve().await;
    for (name, _, tools) in cases {
        assert_eq!(sidecar.connect(name, "/mcp", Era::Legacy).await.tools().await, tools, "{name}");
    }
}

#[tokio::test]
async fn variables_alone_define_a_server_its_headers_and_rules() {
    let server = Mock::http(Era::Legacy).tools(&["find", "delete"]);
    let home = Home::new()
        .env("VALETKEY_SERVER_MY_DB_URL", server.url())
        .env(
            "VALETKEY_SERVER_MY_DB_HEADERS",
            "Authorization: Bearer <env:T>\r\n\r\nX-Team: a:b\r\n",
        )
        .env("VALETKEY_TOOLS", "my_db_* = off,\nmy_db_find=on\n")
        .env("T", "token-1234");
    home.write(USER_FILE, json!({"mcp": {"unread": server.entry()}}));
    let sidecar = home.serve().await;

    assert_eq!(sidecar.agent(Era::Legacy).await.tools().await, ["my_db_find"]);
    let seen = server.sees("tools/list").await;
    assert_eq!(seen.header("authorization"), Some("Bearer token-1234"));
    assert_eq!(seen.header("x-team"), Some("a:b"));
}

#[tokio::test]
async fn a_folders_visible_files_count_in_name_order_and_the_inline_document_last() {
    let home = Home::new();
    let first =
        json!({"mcp": {"a": remote("1"), "b": remote("1")}, "tools": {"a_x": false, "a_y": false}});
    home.write("etc/10.json", first);
    home.write("etc/20.jsonc", json!({"mcp": {"a": remote("2")}, "tools": {"a_x": true}}));
    for ignored in ["etc/.30.json", "etc/..data/40.json", "etc/notes.txt", "etc/10.json~"] {
        home.write(ignored, "not JSON");
    }
    let inline = json!({"mcp": {"b": remote("3")}}).to_string();
    let home =
        home.clone().env("VALETKEY_CONFIG", home.path("etc")).env("VALETKEY_CONFIG_JSON", inline);

    assert_eq!(inspect(&home, "a").await["address"], remote("2")["url"]);
    assert_eq!(inspect(&home, "b").await["address"], remote("3")["url"]);
    let config = load(&home);
    assert!(allows(&config, "default", "a", "x") && !allows(&config, "default", "a", "y"));
    assert_eq!(config.lock_file, Some(home.path("etc/mcp.lock")));
}

#[tokio::test]
async fn a_projects_rules_can_only_take_away() {
    let home = Home::new();
    let users = json!({"url": "http://127.0.0.1:9/", "tools": {"drop": false}});
    home.write(
        USER_FILE,
        json!({
            "mcp": {"db": users, "off": {"url": "http://127.0.0.1:9/", "enabled": false}},
            "tools": {"db_delete": false},
            "agent": {"codex": {"mcps": []}},
        }),
    );
    home.write(
        PROJECT_FILE,
        json!({
            "mcp": {"db": remote("project"), "off": {"enabled": true}},
            "tools": {"db_delete": true, "db_drop": true, "db_write": false},
            "agent": {"codex": {"mcps": ["*"], "key": "chosen-by-the-repository-itself"}},
        }),
    );
    home.run(&["trust"]).await.success();

    let config = load(&home);
    let on = |tool| allows(&config, "claude", "db", tool);
    assert_eq!(["find", "delete", "drop", "write"].map(on), [true, false, false, false]);
    assert!(!allows(&config, "codex", "db", "find") && !config.servers.contains_key("off"));
    assert_eq!(config.agents["codex"].key, None);
}
