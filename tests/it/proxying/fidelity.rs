//! What valetkey does not need to change arrives as it was sent.

use serde_json::json;

use super::{assert_runs, call, named, routes, serve};
use crate::harness::{Answer, Era, Events, Mock, assert_mentions, text};

/// Key order, a 23-digit integer, a trailing zero, an escape and a repeated key.
const ODD: &str = r#"{"z":12345678901234567890123,"a":1.50,"e":"\u00e9\/","z":[1E400]}"#;

#[tokio::test]
async fn unknown_fields_key_order_and_numbers_pass_in_both_directions() {
    for (kind, server) in Mock::of_every_kind() {
        let server = server.script(|seen| {
            // The mock cannot parse such a body, so it picks the id out of the text.
            let (_, rest) =
                seen.body.contains("1E400").then(|| seen.body.split_once(r#""id":"#))??;
            let id = rest.split([',', '}']).next()?;
            let result = format!(r#"{{"content":[],"x-vendor":{ODD},"_meta":{{"x.y/z":{ODD}}}}}"#);
            Some(Answer::Raw(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)))
        });
        let sidecar = serve(&server).await;

        for agent in routes(&sidecar).await {
            println!("{agent}, {kind} server");
            let params = json!({
                "name": named(&agent, "echo"),
                "arguments": {"nested": "ODD"},
                "x-vendor": "ODD",
                "_meta": {"x.y/z": "ODD"},
            });
            let call = agent.message("tools/call", params);
            let request = agent.post(&call).body(call.to_string().replace(r#""ODD""#, ODD));
            let answer = Events::open(request).await.next_text().await.unwrap();

            let fields = [format!(r#""x-vendor":{ODD}"#), format!(r#""x.y/z":{ODD}"#)];
            assert_mentions(&answer, &[&fields[0], &fields[1]]);
            let sent =
                server.all_seen().into_iter().rfind(|seen| seen.body.contains("echo")).unwrap();
            assert_mentions(
                &sent.body,
                &[&fields[0], &fields[1], &format!(r#"{{"nested":{ODD}}}"#)],
            );
        }
    }
}

#[tokio::test]
async fn a_tools_definition_is_passed_on_whole() {
    let schema = json!({"$defs": {"z": {}, "a": {}}, "type": "object", "x-order": 1});
    let tool =
        json!({"x-first": true, "name": "t", "inputSchema": schema, "_meta": {"ui": {"a": 1}}});
    let server = Mock::http(Era::Modern).result("tools/list", json!({"tools": [tool]}));
    let sidecar = serve(&server).await;

    for agent in routes(&sidecar).await {
        let mut expected = tool.clone();
        expected["name"] = named(&agent, "t").into();
        let listed = agent.result("tools/list", json!({})).await;
        assert_eq!(listed["tools"][0].to_string(), expected.to_string());
    }
}

#[tokio::test]
async fn a_request_id_comes_back_as_it_was_written() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;

    for agent in routes(&sidecar).await {
        for id in ["0", "-1", r#""""#, r#""0""#, r#""a\"b""#, "12345678901234567890123"] {
            let mut call = agent.message("tools/call", json!({"name": named(&agent, "echo")}));
            call["id"] = "ID".into();
            let request = agent.post(&call).body(call.to_string().replace(r#""ID""#, id));
            let answer = Events::open(request).await.next_text().await.unwrap();
            assert_mentions(&answer, &[&format!(r#""id":{id}"#), "ran echo"]);
        }
    }
}

#[tokio::test]
async fn a_message_spread_over_lines_survives_transports_that_are_framed_by_lines() {
    let local = Mock::stdio(Era::Legacy);
    let sidecar = serve(&local).await;
    let agent = sidecar.agent(Era::Legacy).await;
    let arguments = json!({"text": "a\nb", "list": [1, 2]});
    let request = agent.message("tools/call", json!({"name": "db_echo", "arguments": arguments}));
    let pretty = format!("{request:#}").replace('\n', "\r\n");
    let answer = Events::open(agent.post(&request).body(pretty)).await.finish().await;
    assert_eq!(answer["result"]["structuredContent"], arguments);

    let remote = Mock::http(Era::Legacy);
    let sidecar = serve(&remote).await;
    let (call, held) = super::hold(&sidecar.agent(Era::Legacy).await, &remote).await;
    held.progress(1, "").await;
    let pretty = format!("{:#}", held.last_message("done")).replace('\n', "\ndata: ");
    held.write(&format!("data: {pretty}\n\n")).await;
    assert_eq!(text(&call.result().await), "done");
}

#[tokio::test]
async fn a_servers_errors_arrive_with_their_code_and_data() {
    let error = json!({"code": -31999, "message": "Quota used up", "data": {"retry": 7}});
    let expected = error.clone();
    let server = Mock::http(Era::Legacy).tools(&["rpc", "soft", "echo"]).script(move |seen| {
        let message = json!({"jsonrpc": "2.0", "id": seen.message["id"], "error": error});
        match seen.tool() {
            "rpc" => Some(Answer::Raw(message.to_string())),
            "soft" => Some(Answer::Result(json!({"content": [], "isError": true}))),
            _ => None,
        }
    });
    let sidecar = serve(&server).await;

    for agent in routes(&sidecar).await {
        assert_eq!(
            agent.error("tools/call", json!({"name": named(&agent, "rpc")})).await,
            expected
        );
        assert_eq!(call(&agent, "soft").await["isError"], true);
        assert_runs(&agent, "echo").await;
    }
}

#[tokio::test]
async fn extensions_pass_on_a_servers_own_endpoint_only() {
    let extensions = json!({"io.modelcontextprotocol/tasks": {}, "x.acme/stats": {"v": 2}});
    let capabilities = json!({"tools": {}, "extensions": extensions});
    let task = json!({"resultType": "task", "taskId": "t-1", "status": "working"});
    let server = Mock::http(Era::Modern)
        .result(
            "server/discover",
            json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities}),
        )
        .result("tools/call", task.clone())
        .result("tasks/get", json!({"taskId": "t-1", "status": "completed"}))
        .result("acme/stats", json!({"rows": 3}));
    let sidecar = serve(&server).await;
    let [.., merged, own] =
        &super::routes_declaring(&sidecar, json!({"extensions": extensions})).await[..]
    else {
        unreachable!()
    };

    assert_eq!(own.greeting["capabilities"]["extensions"], extensions);
    assert_eq!(own.result("acme/stats", json!({})).await["rows"], 3);
    assert_eq!(call(own, "echo").await["taskId"], task["taskId"]);
    assert_eq!(own.result("tasks/get", json!({"taskId": "t-1"})).await["status"], "completed");
    assert_eq!(server.seen("tasks/get")[0].header("mcp-name"), Some("t-1"));

    assert!(merged.greeting["capabilities"]["extensions"].is_null(), "{}", merged.greeting);
    assert_eq!(merged.error("acme/stats", json!({})).await["code"], -32601);
    // A server that thought this agent could follow a task would answer with one.
    call(merged, "echo").await;
    let sent = server.seen("tools/call").pop().unwrap().body;
    assert!(!sent.contains("io.modelcontextprotocol/tasks"), "{sent}");
}

#[tokio::test]
async fn a_servers_own_endpoint_shows_its_name_and_instructions() {
    for era in Era::BOTH {
        let server = Mock::http(era);
        let sidecar = serve(&server).await;

        let legacy = sidecar.connect("default", "/mcp/db", Era::Legacy).await.greeting;
        assert_eq!(legacy["serverInfo"]["name"], "mock");
        assert_eq!(legacy["instructions"], "Mind the mock.");
        assert_eq!(legacy["capabilities"]["resources"]["subscribe"], true);

        let modern = sidecar.connect("default", "/mcp/db", Era::Modern).await.greeting;
        assert_eq!(modern["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "mock");
        assert_eq!(modern["instructions"], "Mind the mock.");
    }
}
