//! Parsers that only the network reaches: requests, headers, session ids, replies and URI templates.

use std::collections::HashMap;

use http::HeaderValue;
use serde::de::IgnoredAny;
use serde_json::json;

use super::mutants;
use crate::harness::{Agent, Answer, Era, Events, Mock, Sidecar};
use crate::proxying::{assert_runs, named, only, routes, serve};

/// Whatever it was sent, the sidecar answers in JSON and takes no blame.
async fn assert_answers(request: reqwest::RequestBuilder) -> u16 {
    let mut answer = Events::open(request).await;
    assert!(answer.status < 500, "status {}", answer.status);
    while let Some(message) = answer.next_text().await {
        let members: HashMap<String, IgnoredAny> = serde_json::from_str(&message).unwrap();
        if members.contains_key("method") && members.contains_key("id") {
            // A question, on which the call would wait.
            break;
        }
    }
    answer.status
}

async fn assert_unharmed(sidecar: &Sidecar) {
    assert_runs(&sidecar.agent(Era::Modern).await, "echo").await;
    assert_eq!(sidecar.logs().lines().find(|line| line.contains("panicked")), None);
}

#[tokio::test]
async fn no_request_reaches_a_hidden_tool() {
    let server = Mock::http(Era::Legacy).tools(&["echo", "delete"]);
    let sidecar =
        Sidecar::start(only(server.entry_with(json!({"tools": {"delete": false}})))).await;

    for agent in routes(&sidecar).await {
        let call = |tool| {
            let params =
                json!({"a": 0, "name": named(&agent, tool), "arguments": {"name": "echo"}});
            agent.message("tools/call", params)
        };
        let read = agent.message("resources/read", json!({"uri": "db://r", "requestState": "s"}));
        let samples = [call("echo"), call("delete"), read].map(|it| it.to_string());
        for input in mutants(400, &samples.each_ref().map(String::as_str)) {
            assert_answers(agent.post(&call("echo")).body(input.0.clone())).await;
        }
    }

    assert_unharmed(&sidecar).await;
    let calls = server.seen("tools/call");
    assert!(calls.len() > 20);
    assert_eq!(calls.iter().find(|seen| seen.tool() != "echo").map(|seen| &seen.body), None);
}

#[tokio::test]
async fn no_header_does_harm_and_no_other_key_gets_in() {
    let server = Mock::http(Era::Modern);
    let sidecar = serve(&server).await;
    let legacy = Agent::new(&sidecar.url("/mcp"), &sidecar.key("default"), Era::Legacy);
    let legacy = legacy.declaring(json!({"roots": {}})).connect().await;
    let modern = sidecar.agent(Era::Modern).await;

    for (agent, name, sample) in [
        (&legacy, "mcp-session-id", legacy.session.as_deref().unwrap()),
        (&legacy, "mcp-protocol-version", "2025-11-25"),
        (&modern, "mcp-name", "=?base64?ZGJfZWNobw==?="),
        (&modern, "origin", "http://localhost:3000"),
        (&modern, "traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"),
        (&modern, "authorization", &format!("Bearer {}", modern.key)),
    ] {
        for input in mutants(200, &[sample]) {
            let Ok(value) = HeaderValue::from_bytes(&input.0) else { continue };
            let request = agent.post(&agent.message("tools/call", json!({"name": "db_echo"})));
            let replacement = [(name.parse().unwrap(), value)].into_iter().collect();
            let status = assert_answers(request.headers(replacement)).await;
            let has_key = input.text().split_whitespace().last() == Some(&agent.key);
            assert!(name != "authorization" || has_key || status == 401);
        }
    }
    assert_unharmed(&sidecar).await;
}

#[tokio::test]
async fn no_reply_of_a_server_does_harm() {
    let samples = [
        r#"{"jsonrpc":"2.0","id":ID,"result":{"resultType":"complete","content":[],"structuredContent":[1],"isError":false,"_meta":{"a":1}}}"#,
        r#"{"jsonrpc":"2.0","id":ID,"error":{"code":-32042,"message":"m","data":{"elicitations":[{"mode":"url","url":"u"}]}}}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":{"resultType":"input_required","inputRequests":{"a":{"method":"roots/list"}},"requestState":"s"}}"#,
    ];
    for era in Era::BOTH {
        // The tool answers with the text that it is given.
        let server = Mock::http(era).script(|seen| {
            let reply = seen.params()["arguments"]["reply"].as_str()?;
            Some(Answer::Raw(reply.replace("ID", &seen.message["id"].to_string())))
        });
        let sidecar = serve(&server).await;
        for (input, agent) in mutants(400, &samples).zip(routes(&sidecar).await.iter().cycle()) {
            let params =
                json!({"name": named(agent, "echo"), "arguments": {"reply": input.text()}});
            assert_answers(agent.post(&agent.message("tools/call", params))).await;
        }
        assert_unharmed(&sidecar).await;
    }
}

#[tokio::test]
async fn no_uri_template_does_harm() {
    let samples =
        ["row://{table}/{id}{?a,b}", "file:///{+path}{#part}", "x://{/list*}{.ext}{name:3}"];
    let templates: Vec<_> =
        mutants(300, &samples).map(|it| json!({"name": "t", "uriTemplate": it.text()})).collect();
    let server = Mock::http(Era::Modern)
        .result("resources/templates/list", json!({"resourceTemplates": templates}))
        .result("resources/read", json!({"contents": []}));
    let other = Mock::http(Era::Modern);
    let sidecar =
        Sidecar::start(json!({"mcp": {"db": server.entry(), "other": other.entry()}})).await;
    let agent = sidecar.agent(Era::Legacy).await;

    for input in mutants(50, &["row://users/1?a=2", "file:///a/b#c", "y://é"]) {
        assert_answers(agent.post(&agent.message("resources/read", json!({"uri": input.text()}))))
            .await;
    }

    assert_unharmed(&sidecar).await;
    assert!(!server.seen("resources/read").is_empty() && other.seen("resources/read").is_empty());
}
