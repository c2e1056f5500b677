use super::*;
use crate::harness::{Home, eventually};

fn tool(name: &str, description: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"postalCode": {"type": "string"}}});
    json!({"name": name, "description": description, "inputSchema": schema})
}

fn weather() -> Mock {
    let tools = [
        tool("getForecast", "Tells whether it will rain."),
        tool("seed_clouds", "Makes it rain, and rain, and rain."),
    ];
    Mock::http(Era::Legacy).result("tools/list", json!({"tools": tools}))
}

#[tokio::test]
async fn the_agent_finds_and_uses_its_tools_and_never_a_hidden_one() {
    let (sky, vault) = (weather(), weather());
    let sidecar = Sidecar::start(json!({
        "mcp": {"sky": sky.entry(), "vault": vault.entry()},
        "tools": {"sky_seed_*": false, "vault": false},
        "search": true,
    }))
    .await;

    for era in Era::BOTH {
        let agent = sidecar.agent(era).await;
        let list = agent.result("tools/list", json!({})).await;
        assert_eq!(names(list["tools"].as_array().unwrap()), ["search_tool", "use_tool"]);
        assert_mentions(list["tools"][0]["description"].as_str().unwrap(), &["sky"]);
        assert!(!list.to_string().contains("vault"));

        for query in ["will it rain", "forecast", "postal code"] {
            let expected = tool("sky_getForecast", "Tells whether it will rain.");
            assert_eq!(search(&agent, query).await, [expected]);
        }
        assert_eq!(search(&agent, "seed_clouds").await.len(), 0);
        let result = agent.call("use_tool", json!({"name": "sky_getForecast"})).await;
        assert_eq!(text(&result), "ran getForecast");

        for name in ["sky_seed_clouds", "vault_getForecast", "use_tool", "search_tool"] {
            let params = json!({"name": "use_tool", "arguments": {"name": name}});
            let error = agent.error("tools/call", params).await;
            assert_eq!(error, json!({"code": -32602, "message": format!("Unknown tool: {name}")}));
        }
    }
    assert_eq!((received(&sky).len(), received(&vault).len()), (2, 0));
    let labels = [("server", "sky"), ("tool", "getForecast"), ("outcome", "ok")];
    assert_eq!(sidecar.metric("valetkey_calls_total", &labels).await, 2.0);
}

#[tokio::test]
async fn search_returns_five_tools_and_follows_the_rules_and_the_lists_as_they_change() {
    let server = Mock::http(Era::Modern).tools(&["a_x", "b_x", "c_x", "d_x", "e_x", "f_x", "g_x"]);
    let mut config = json!({"mcp": {"db": server.entry()}, "search": true, "separator": "__"});
    let sidecar = Sidecar::start(&config).await;
    let agent = sidecar.agent(Era::Modern).await;
    assert_eq!(search(&agent, "x").await.len(), 5);

    config["tools"] = json!({"db": false, "db_g*": true});
    sidecar.reconfigure(config).await;
    assert_eq!(names(&search(&agent, "x").await), ["db__g_x"]);

    server.set_tools(&["go_x"]);
    server.notify("notifications/tools/list_changed", json!({})).await;
    eventually("the new tool", async || names(&search(&agent, "x").await) == ["db__go_x"]).await;
    assert_eq!(text(&agent.call("use_tool", json!({"name": "db__go_x"})).await), "ran go_x");
}

#[tokio::test]
async fn a_wrong_use_of_the_two_tools_says_what_they_take() {
    let server = Mock::http(Era::Modern);
    let sidecar = Sidecar::start(guarding(&server, json!(true))).await;
    let agent = sidecar.agent(Era::Legacy).await;

    for arguments in [json!({}), json!({"query": 1}), json!({"query": "x".repeat(1001)})] {
        assert_refused(&agent.call("search_tool", arguments).await, &["`query`"]);
    }
    for arguments in [
        json!({}),
        json!({"name": "db_echo", "arguments": "{}"}),
        json!({"name": "db_echo", "table": "users"}),
        json!({"name": "db_echo", "Name": "db_hold"}),
    ] {
        assert_refused(&agent.call("use_tool", arguments).await, &["`name`", "`arguments`"]);
    }
    assert_eq!(received(&server).len(), 0);
}

#[tokio::test]
async fn without_search_and_on_one_servers_endpoint_the_two_tools_do_not_exist() {
    let server = Mock::http(Era::Modern);
    let config = json!({"mcp": {"db": server.entry()}, "agent": {"claude": {"search": true}}});
    let home = Home::new().config(config).env("VALETKEY_AGENTS", "default,claude");
    let sidecar = home.serve().await;

    for (agent, path, echo) in [("default", "/mcp", "db_echo"), ("claude", "/mcp/db", "echo")] {
        let agent = sidecar.connect(agent, path, Era::Modern).await;
        assert_eq!(agent.tools().await[0], echo);
        let params = json!({"name": "use_tool", "arguments": {"name": echo}});
        assert_eq!(agent.error("tools/call", params).await["code"], -32602);
    }
}

#[tokio::test]
async fn a_search_says_which_servers_it_could_not_look_at() {
    let sky = weather();
    let keyless = sky.entry_with(json!({"headers": {"X-Key": "{env:UNSET_KEY}"}}));
    let config = json!({"mcp": {"sky": sky.entry(), "moon": keyless}, "search": true});
    let sidecar = Sidecar::start(config).await;

    let agent = sidecar.agent(Era::Modern).await;
    let result = agent.call("search_tool", json!({"query": "forecast"})).await;
    assert_mentions(text(&result), &["sky_getForecast", "moon", "UNSET_KEY"]);
}

#[tokio::test]
async fn a_search_names_a_server_that_is_up_but_fails_to_list() {
    let moon = Mock::http(Era::Modern).script(|seen| {
        (seen.method() == "tools/list").then(|| Answer::Error(-32603, "eclipsed".into()))
    });
    let sidecar = Sidecar::start(json!({"mcp": {"moon": moon.entry()}, "search": true})).await;

    let agent = sidecar.agent(Era::Modern).await;
    let result = agent.call("search_tool", json!({"query": "forecast"})).await;
    assert_mentions(text(&result), &["moon", "eclipsed"]);
}
