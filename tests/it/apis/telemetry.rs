//! The audit line, the metrics and the spans of a request.

use axum::Json;
use http::StatusCode;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use serde_json::json;

use super::*;
use crate::telemetry::collector::Collector;

#[tokio::test]
async fn each_request_leaves_one_audit_line_and_an_agent_cannot_make_up_labels() {
    let server =
        Server::answering(
            |seen| if seen.method == "GET" { StatusCode::OK } else { StatusCode::CONFLICT },
        );
    let sidecar = server.tracker(json!({"tools": {"tracker_upload": false}})).await;
    for line in [
        "GET tracker/search/issues",
        "POST tracker/comments",
        "PUT tracker/files/a",
        "BREW tracker/tea?a=1",
        "GET other/a",
    ] {
        call(&sidecar, line).await;
    }

    sidecar.audited("server", "unknown").await;
    let fields = ["server", "method", "tool", "also", "status", "outcome"];
    let lines: Vec<_> =
        sidecar.audit().iter().map(|line| json!(fields.map(|field| &line[field]))).collect();
    let expected = [
        json!(["tracker", "GET", "search", ["read"], 200, "ok"]),
        json!(["tracker", "POST", "comment", null, 409, "tool_error"]),
        json!(["tracker", "PUT", "upload", null, 403, "denied"]),
        json!(["tracker", "_OTHER", "/tea", null, 403, "denied"]),
        json!(["unknown", "GET", "unknown", null, 404, "denied"]),
    ];
    assert_eq!(lines, expected);
    assert_mentions(sidecar.audit()[2]["rule"].as_str().unwrap(), &["tools: tracker_upload"]);

    let labels = [("server", "tracker"), ("tool", "comment"), ("http_response_status_code", "409")];
    assert_eq!(sidecar.metric("http_server_request_duration_seconds_count", &labels).await, 1.0);
    assert_eq!(sidecar.metric("valetkey_calls_total", &[("agent", "default")]).await, 5.0);
    let metrics = sidecar.metrics().await;
    assert!(
        !["BREW", "/tea", "\"other\"", "mcp_server_operation"]
            .iter()
            .any(|word| metrics.contains(word)),
        "{metrics}"
    );
}

#[tokio::test]
async fn a_models_usage_is_in_the_metrics_and_in_both_spans() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let server =
        Server::answering(|_| Json(json!({"usage": {"input_tokens": 70, "output_tokens": 5}})));
    let (collector, entry) = (Collector::new(), json!({"url": server.site.url("")}));
    let home = Home::new()
        .config(json!({"api": {"anthropic": entry}}))
        .env("VALETKEY_AUDIT_PAYLOADS", "true");
    let sidecar = collector.watching(home).serve().await;
    let request =
        with_key(&sidecar, "POST anthropic/v1/messages").header("content-type", "application/json");
    let request = request.header("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01"));
    let request = request.header("tracestate", "a=1, b=2").header("tracestate", "c=3");
    send(&sidecar, request, r#"{"model":"small","system":"private"}"#).await.passed();

    for (kind, tokens) in [("input", 70.0), ("output", 5.0)] {
        let labels = [
            ("gen_ai_token_type", kind),
            ("gen_ai_request_model", "small"),
            ("gen_ai_provider_name", "anthropic"),
        ];
        assert_eq!(sidecar.metric("gen_ai_client_token_usage_sum", &labels).await, tokens);
    }
    let served = collector.span(SpanKind::Server, "POST messages").await;
    let sent = collector.span(SpanKind::Client, "POST messages").await;
    assert_eq!((&*served.trace_id, &sent.parent_id), (TRACE, &served.id));
    assert_eq!(server.last().headers["traceparent"], format!("00-{TRACE}-{}-01", sent.id));
    assert!(server.last().headers.get_all("tracestate").iter().eq(["a=1, b=2", "c=3"]));
    for span in [served, sent] {
        span.assert_has(&[
            ("http.response.status_code", "200"),
            ("gen_ai.request.model", "small"),
            ("gen_ai.usage.input_tokens", "70"),
        ]);
    }
    assert_eq!(sidecar.audited("tool", "messages").await["arguments"], json!({"model": "small"}));
}
