//! Several servers behind `/mcp`.

use serde_json::{Value, json};

use crate::harness::{Answer, Era, Mock, Sidecar, assert_mentions, text};

/// A server whose every call, read and completion answers `label`.
fn labelled(era: Era, label: &str) -> Mock {
    Mock::http(era)
        .result("tools/call", json!({"content": [{"type": "text", "text": label}]}))
        .result("resources/read", json!({"contents": [{"uri": "x:", "text": label}]}))
        .result("completion/complete", json!({"completion": {"values": [label]}}))
}

fn resources(uris: &[&str]) -> Value {
    json!({"resources": uris.iter().map(|uri| json!({"name": "r", "uri": uri})).collect::<Value>()})
}

#[tokio::test]
async fn the_greeting_names_each_server_with_its_own_instructions() {
    let (old, new) = (Mock::http(Era::Legacy), Mock::http(Era::Modern));
    let sidecar =
        Sidecar::start(json!({"mcp": {"ancient": old.entry(), "recent": new.entry()}})).await;

    for era in Era::BOTH {
        let greeting = sidecar.agent(era).await.greeting;
        let instructions = greeting["instructions"].as_str().unwrap();
        assert_mentions(instructions, &["ancient", "recent"]);
        assert_eq!(instructions.matches("Mind the mock.").count(), 2, "{instructions}");
        assert_eq!(greeting["capabilities"]["tools"]["listChanged"], true);
    }
}

#[tokio::test]
async fn a_server_name_with_an_underscore_is_not_split() {
    let short = labelled(Era::Legacy, "gh").tools(&["search"]);
    let long = labelled(Era::Modern, "gh_grep").tools(&["search"]);
    let sidecar =
        Sidecar::start(json!({"mcp": {"gh_grep": long.entry(), "gh": short.entry()}})).await;
    let agent = sidecar.agent(Era::Modern).await;

    assert_eq!(agent.tools().await, ["gh_search", "gh_grep_search"]);
    assert_eq!(text(&agent.call("gh_search", json!({})).await), "gh");
    assert_eq!(text(&agent.call("gh_grep_search", json!({})).await), "gh_grep");
    assert_eq!(long.seen("tools/call")[0].header("mcp-name"), Some("search"));
}

#[tokio::test]
async fn of_two_servers_that_could_make_one_name_the_longer_keeps_it_whichever_is_up() {
    let short = labelled(Era::Modern, "a").tools(&["b_c"]);
    let long = labelled(Era::Modern, "a_b").tools(&["c"]);
    let config = json!({"mcp": {"a": short.entry(), "a_b": long.entry()}});
    let sidecar = Sidecar::start(&config).await;
    let agent = sidecar.agent(Era::Modern).await;

    let [hashed, kept] = &agent.tools().await[..] else { panic!("expected two tools") };
    assert_eq!(kept, "a_b_c");
    assert_eq!(text(&agent.call(kept, json!({})).await), "a_b");
    assert_eq!(text(&agent.call(hashed, json!({})).await), "a");

    long.site().stop().await;
    let sidecar = Sidecar::start(&config).await;
    let agent = sidecar.agent(Era::Modern).await;
    assert_eq!(agent.tools().await, [hashed.as_str()]);
    super::failure(&agent.call(kept, json!({})).await);
    assert_eq!(short.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn awkward_names_are_cleaned_or_cut_and_stay_distinct_and_callable() {
    let long = "x".repeat(80);
    let names = ["a.b", "a/b", "a b", "a_b", "größe", &format!("{long}1"), &format!("{long}2")];
    let server = Mock::http(Era::Legacy).tools(&names);
    let listed = super::serve(&server).await.agent(Era::Modern).await.tools().await;

    // A new process, which has never listed them, knows the same names.
    let sidecar = super::serve(&server).await;
    let agent = sidecar.agent(Era::Modern).await;
    let mut ran = Vec::new();
    for name in &listed {
        let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
        assert!(is_plain && name.len() <= 55, "{name}");
        ran.push(text(&agent.call(name, json!({})).await).to_owned());
    }
    ran.sort();
    let mut expected = names.map(|name| format!("ran {name}"));
    expected.sort();
    assert_eq!(ran, expected);
    assert!(listed.contains(&"db_a_b".to_owned()));
}

#[tokio::test]
async fn a_resource_goes_to_the_server_that_lists_it_or_whose_template_matches() {
    let templates =
        json!({"resourceTemplates": [{"name": "t", "uriTemplate": "row://{table}/{id}"}]});
    let a = labelled(Era::Legacy, "a")
        .result("resources/list", resources(&["file://both"]))
        .result("resources/templates/list", templates);
    let b = labelled(Era::Modern, "b")
        .result("resources/list", resources(&["file://both", "row://users/1"]));
    let sidecar = Sidecar::start(json!({"mcp": {"b": b.entry(), "a": a.entry()}})).await;

    for era in Era::BOTH {
        let agent = sidecar.agent(era).await;
        for (uri, server) in [("row://users/1", "b"), ("row://users/2", "a"), ("file://both", "a")]
        {
            let result = agent.result("resources/read", json!({"uri": uri})).await;
            assert_eq!(result["contents"][0]["text"], server, "{uri}");
        }
        let error = agent.error("resources/read", json!({"uri": "other://x"})).await;
        assert_eq!(error["code"], if era == Era::Legacy { -32002 } else { -32602 });
    }
}

#[tokio::test]
async fn an_unlisted_resource_goes_to_the_only_server_that_has_resources() {
    let greeting = json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}});
    let a = labelled(Era::Modern, "a").result("server/discover", greeting);
    let b = labelled(Era::Modern, "b");
    let sidecar = Sidecar::start(json!({"mcp": {"a": a.entry(), "b": b.entry()}})).await;

    let agent = sidecar.agent(Era::Modern).await;
    let result = agent.result("resources/read", json!({"uri": "link://from-a-result"})).await;

    assert_eq!(result["contents"][0]["text"], "b");
}

#[tokio::test]
async fn a_completion_follows_its_reference() {
    let prompts = json!({"prompts": [{"name": "plan"}]});
    let templates = json!({"resourceTemplates": [{"name": "t", "uriTemplate": "row://{id}"}]});
    let a = labelled(Era::Legacy, "a")
        .result("prompts/list", prompts.clone())
        .result("resources/templates/list", templates);
    let b = labelled(Era::Modern, "b").result("prompts/list", prompts);
    let sidecar = Sidecar::start(json!({"mcp": {"a": a.entry(), "b": b.entry()}})).await;
    let agent = sidecar.agent(Era::Legacy).await;

    for (reference, server) in [
        (json!({"type": "ref/prompt", "name": "b_plan"}), "b"),
        (json!({"type": "ref/resource", "uri": "row://{id}"}), "a"),
    ] {
        let params = json!({"ref": reference, "argument": {"name": "id", "value": ""}});
        let result = agent.result("completion/complete", params).await;
        assert_eq!(result["completion"]["values"][0], server);
    }
    assert_eq!(b.seen("completion/complete")[0].params()["ref"]["name"], "plan");
}

#[tokio::test]
async fn a_server_whose_prompts_fail_still_has_its_tools() {
    let server = Mock::http(Era::Legacy).script(|seen| {
        (seen.method() == "prompts/list").then(|| Answer::Error(-32603, "Broken".into()))
    });
    let sidecar = super::serve(&server).await;
    let agent = sidecar.agent(Era::Legacy).await;

    assert!(agent.list("prompts/list", "prompts", "name").await.is_empty());
    super::assert_runs(&agent, "echo").await;
}
