//! A malformed or ambiguous message gets a refusal, and no server sees it.

use reqwest::Method;
use serde_json::json;

use super::{assert_runs, call, failure, named, once, routes, serve};
use crate::harness::{Agent, Answer, Era, Events, Mock, client, text};

#[tokio::test]
async fn a_batch_or_a_key_that_could_be_read_in_two_ways_gets_400() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;

    for agent in routes(&sidecar).await {
        let params =
            json!({"name": named(&agent, "echo"), "arguments": {}, "_meta": {"progressToken": 1}});
        let call = agent.message("tools/call", params);
        let before = |key: &str, twin: &str| {
            call.to_string().replace(&format!("\"{key}\":"), &format!("{twin},\"{key}\":"))
        };
        for body in [
            json!([call]).to_string(),
            json!([call, call]).to_string(),
            format!("{call}{call}"),
            before("name", r#""name":"hold""#),
            before("name", r#""n\u0061me":"hold""#),
            before("name", r#""Name":"hold""#),
            before("method", r#""method":"ping""#),
            before("method", r#""METHOD":"ping""#),
            before("params", r#""params":{"name":"hold"}"#),
            before("params", r#""paramſ":{"name":"hold"}"#),
            before("arguments", r#""Arguments":{"a":1}"#),
            before("id", r#""ID":1"#),
            before("_meta", r#""_META":{}"#),
            before("progressToken", "\"progressTo\u{212a}en\":2"),
        ] {
            let mut answer = Events::open(agent.post(&call).body(body.clone())).await;
            assert_eq!(answer.status, 400, "{body}");
            assert!(answer.next().await["error"]["message"].is_string());
        }
    }
    assert!(server.seen("tools/call").is_empty());
}

#[tokio::test]
async fn what_is_no_json_rpc_message_gets_400() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;
    let agent = sidecar.connect("default", "/mcp/db", Era::Legacy).await;
    let deep = "[".repeat(1_000_000);
    let cases: [(&[u8], i64); 11] = [
        (b"", -32700),
        (b"{", -32700),
        (b"{\"method\":\"\xff\",\"id\":1}", -32700),
        (br#"{"jsonrpc":"2.0","id":1,"method":"ping",}"#, -32700),
        (b"[]", -32600),
        (b"42", -32600),
        (b"{}", -32600),
        (br#"{"jsonrpc":"2.0","id":1,"method":7}"#, -32600),
        (br#"{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"echo"}}"#, -32600),
        (br#"{"jsonrpc":"2.0","id":{},"method":"tools/call","params":{"name":"echo"}}"#, -32600),
        (br#"{"jsonrpc":"1.0","id":1,"method":"tools/call","params":{"name":"echo"}}"#, -32600),
    ];
    let post = |body: &[u8]| Events::open(agent.post(&json!({})).body(body.to_vec()));

    for (body, code) in cases {
        let mut answer = post(body).await;
        let outcome = (answer.status, answer.next().await["error"]["code"].as_i64());
        assert_eq!(outcome, (400, Some(code)), "{}", body.escape_ascii());
    }
    assert_eq!(post(deep.as_bytes()).await.status, 400);
    assert!(server.seen("tools/call").is_empty());
    assert_runs(&agent, "echo").await;
}

#[tokio::test]
async fn a_call_that_names_no_tool_is_refused() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;
    let agent = sidecar.connect("default", "/mcp/db", Era::Legacy).await;

    for params in [json!({}), json!({"name": ["echo"]}), json!({"Name": "echo"}), json!(["echo"])] {
        let answer = agent.begin("tools/call", params).await.finish().await;
        assert!(matches!(answer["error"]["code"].as_i64(), Some(-32602 | -32600)), "{answer}");
    }
    assert!(server.seen("tools/call").is_empty());
}

#[tokio::test]
async fn a_modern_requests_status_follows_its_error() {
    let server = Mock::http(Era::Modern);
    let sidecar = serve(&server).await;
    let agent = sidecar.agent(Era::Modern).await;
    let list = agent.message("tools/list", json!({}));
    let with_meta = |meta| json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}});
    let future = list.to_string().replace("2026-07-28", "2099-01-01");
    let versioned = |version| {
        let request = client().post(&agent.url).bearer_auth(&agent.key).json(&list);
        request.header("mcp-protocol-version", version).header("mcp-method", "tools/list")
    };
    let no_capabilities =
        with_meta(json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"}));

    for (request, status, code) in [
        (agent.post(&agent.message("no/such", json!({}))), 404, -32601),
        (agent.post(&agent.message("ping", json!({}))), 404, -32601),
        (agent.http(Method::POST).json(&list), 400, -32020),
        (agent.http(Method::POST).json(&list).header("mcp-method", "prompts/list"), 400, -32020),
        (versioned("2025-11-25"), 400, -32020),
        (versioned("2099-01-01").body(future), 400, -32022),
        (agent.post(&with_meta(json!({}))), 400, -32602),
        (agent.post(&no_capabilities), 400, -32602),
    ] {
        let mut answer = Events::open(request).await;
        let message = answer.finish().await;
        assert_eq!(
            (answer.status, message["error"]["code"].as_i64()),
            (status, Some(code)),
            "{message}"
        );
    }
}

#[tokio::test]
async fn an_unknown_server_or_verb_is_refused() {
    let sidecar = serve(&Mock::http(Era::Modern)).await;
    let key = sidecar.key("default");

    for path in ["/mcp/other", "/mcp/db/deeper", "/mcp/DB", "/mcpdb", "/"] {
        let agent = Agent::new(&sidecar.url(path), &key, Era::Modern);
        assert_eq!(agent.begin("tools/list", json!({})).await.status, 404, "{path}");
    }
    let agent = sidecar.agent(Era::Legacy).await;
    assert_eq!(Events::open(agent.http(Method::PUT)).await.status, 405);
}

#[tokio::test]
async fn the_habits_of_real_agents_are_accepted() {
    let server = Mock::http(Era::Legacy);
    let sidecar = serve(&server).await;
    let post =
        |body| client().post(sidecar.url("/mcp")).bearer_auth(sidecar.key("default")).json(&body);

    // Codex asks for an older version, and rmcp for a modern one in a legacy handshake.
    for (asked, agreed) in [("2025-06-18", "2025-06-18"), ("2026-07-28", "2025-11-25")] {
        let info = json!({"name": "agent", "version": "1"});
        let params = json!({"protocolVersion": asked, "capabilities": {}, "clientInfo": info});
        let initialize =
            json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        let mut answer = Events::open(post(initialize).header("mcp-protocol-version", asked)).await;
        assert_eq!(answer.finish().await["result"]["protocolVersion"], agreed);

        // Gemini CLI never sends the version header.
        let session = answer.header("mcp-session-id").unwrap();
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "db_echo"}});
        let called =
            Events::open(post(call).header("mcp-session-id", session)).await.finish().await;
        assert_eq!(text(&called["result"]), "ran echo");

        // OpenCode cancels every call after it has finished.
        let cancel =
            json!({"jsonrpc": "2.0", "method": super::CANCELLED, "params": {"requestId": 1}});
        assert_eq!(Events::open(post(cancel).header("mcp-session-id", session)).await.status, 202);
    }
    assert!(server.seen(super::CANCELLED).is_empty());
}

#[tokio::test]
async fn a_servers_nonsense_fails_only_the_call_that_it_answers() {
    let json = [("content-type", "application/json")];
    let events = [("content-type", "text/event-stream")];
    for nonsense in [
        Answer::Raw("{\"jsonrpc\":".into()),
        Answer::Raw("[]".into()),
        Answer::Raw(r#"{"jsonrpc":"2.0","method":"notifications/message"}"#.into()),
        Answer::http((json, &b"\xff\xfe"[..])),
        Answer::http(([("content-type", "text/html")], "<h1>Please sign in</h1>")),
        Answer::http((events, "data: {]\n\n")),
        Answer::http((events, "")),
        Answer::status(202),
        Answer::status(204),
    ] {
        let server = Mock::http(Era::Legacy).script(once("tools/call", nonsense));
        let sidecar = serve(&server).await;
        let agent = sidecar.agent(Era::Modern).await;

        failure(&call(&agent, "echo").await);
        assert_runs(&agent, "echo").await;
    }
}
