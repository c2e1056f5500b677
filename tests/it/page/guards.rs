//! Who gets in.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{ADMIN_KEY, Page, home, serve};
use crate::harness::{Sidecar, assert_mentions, client, soon};

const EVERY_REQUEST: [&str; 14] = [
    "POST session",
    "GET servers",
    "POST servers",
    "PATCH servers/db",
    "DELETE servers/db",
    "POST servers/db/diagnosis",
    "GET servers/db/tools",
    "PUT servers/db/tools",
    "POST servers/db/tools/preview",
    "POST servers/db/sign-in",
    "DELETE servers/db/sign-in",
    "POST sign-in",
    "GET activity",
    "GET unknown",
];

async fn status_with(page: &Page, headers: &[(&str, &str)]) -> u16 {
    let with = |request: reqwest::RequestBuilder, (name, value): &(&str, &str)| {
        request.header(*name, *value)
    };
    headers.iter().fold(page.request("GET servers"), with).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn without_an_admin_key_there_is_no_page() {
    let sidecar = Sidecar::start(json!({})).await;
    for path in ["/", "/assets/main.js", "/oauth/callback", "/api/servers", "/api/activity"] {
        assert_eq!(sidecar.admin_get(path).await.0, 404, "{path}");
    }
}

#[tokio::test]
async fn every_request_needs_the_admin_key_and_an_agents_key_is_not_it() {
    let (sidecar, page) = serve(&home(json!({}))).await;
    for token in [sidecar.key("claude"), String::new(), ADMIN_KEY[1..].to_owned()] {
        let stranger = Page { origin: page.origin.clone(), token };
        for request in EVERY_REQUEST {
            stranger.refused(401, request, json!({})).await;
        }
    }
    assert_eq!(sidecar.admin_get("/api/servers").await.0, 401);
    assert_eq!(sidecar.admin_get("/metrics").await.0, 200);
    assert_eq!(page.get("servers").await["agents"], json!(["claude", "codex"]));
}

#[tokio::test]
async fn a_sidecar_whose_agent_would_hold_the_admin_key_does_not_start() {
    let home = home(json!({"agent": {"codex": {"key": "{env:VALETKEY_ADMIN_KEY}"}}}));
    assert_mentions(&home.run(&["serve"]).await.failure(), &["codex", "VALETKEY_ADMIN_KEY"]);
}

#[tokio::test]
async fn a_session_works_on_another_replica_but_neither_renews_itself_nor_calls_tools() {
    let home = home(json!({}));
    let ((sidecar, first), (_replica, second)) = (serve(&home).await, serve(&home).await);
    let token = first.ok("POST session", json!({})).await["token"].as_str().unwrap().to_owned();
    let session = Page { token, ..second };

    session.get("servers").await;
    session.refused(401, "POST session", json!({})).await;
    for token in [&session.token, ADMIN_KEY] {
        let call = client().post(sidecar.url("/mcp")).bearer_auth(token).json(&json!({}));
        assert_eq!(call.send().await.unwrap().status(), 401);
    }
}

#[tokio::test]
async fn another_site_is_refused_even_with_the_key() {
    let (_sidecar, page) = serve(&home(json!({}))).await;
    for header in [
        ("origin", "https://other.example"),
        ("origin", "http://127.0.0.1:3000"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(status_with(&page, &[header]).await, 403, "{header:?}");
    }
    let own = [("origin", &*page.origin), ("sec-fetch-site", "same-origin")];
    assert_eq!(status_with(&page, &own).await, 200);
}

#[tokio::test]
async fn only_names_that_nobody_else_can_point_here_are_served() {
    let home = home(json!({})).env("VALETKEY_ALLOWED_ORIGINS", "https://keys.example");
    let (_sidecar, page) = serve(&home).await;
    for (host, expected) in [
        ("localhost:9000", 200),
        ("[::1]:8254", 200),
        ("keys.example", 200),
        ("rebound.example:8254", 403),
        ("localhost.rebound.example", 403),
        ("127.0.0.1.rebound.example", 403),
    ] {
        let origin = format!("http://{host}");
        assert_eq!(
            status_with(&page, &[("host", host), ("origin", &origin)]).await,
            expected,
            "{host}"
        );
        let front = client().get(&page.origin).header("host", host).send().await.unwrap();
        assert_eq!(front.status(), expected, "{host}");
    }
    // Prometheus and the kubelet come by any name.
    let probe = client().get(format!("{}/healthz", page.origin)).header("host", "valetkey.ci.svc");
    assert_eq!(probe.send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn every_file_of_the_page_is_built_in_and_comes_with_a_strict_policy() {
    let (_sidecar, page) = serve(&home(json!({}))).await;
    let files = crate::harness::repository("src/admin/web").read_dir().unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let assets = names.filter(|name| [".js", ".css", ".svg"].iter().any(|it| name.ends_with(it)));
    for path in assets.map(|name| format!("/assets/{name}")).chain(["/".to_owned()]) {
        let response = client().get(format!("{}{path}", page.origin)).send().await.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert_mentions(
            policy,
            &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"],
        );
    }
}

#[tokio::test]
async fn a_huge_request_is_refused() {
    let (_sidecar, page) = serve(&home(json!({}))).await;
    let body = json!({"name": "a".repeat(70_000), "url": "http://localhost"});
    assert_eq!(page.send("POST servers", body).await.0, 413);
}

#[tokio::test]
async fn a_flood_of_connections_is_bounded_and_keeps_no_probe_out() {
    let sidecar = Sidecar::start(json!({})).await;
    let mut flood = Vec::new();
    for _ in 0..200 {
        let mut stream = TcpStream::connect(sidecar.admin).await.unwrap();
        // One request, to know that it is accepted, and half of another.
        let head = b"POST /healthz HTTP/1.1\r\n\r\nGET /healthz HTTP/1.1\r\n";
        stream.write_all(head).await.unwrap();
        stream.read_u8().await.unwrap();
        flood.push(stream);
    }
    assert_eq!(sidecar.admin_get("/healthz").await.0, 200);

    let answers = async |stream: &mut TcpStream| {
        _ = stream.write_all(b"connection: close\r\n\r\n").await;
        let mut answer = String::new();
        _ = soon("the connection's end", stream.read_to_string(&mut answer)).await;
        answer.contains("200 OK")
    };
    assert!(answers(&mut flood[199]).await);
    assert!(!answers(&mut flood[0]).await);

    let long = client().get(format!("http://{}/healthz", sidecar.admin));
    let answer = long.header("x-filler", "a".repeat(200_000)).send().await;
    assert!(!answer.is_ok_and(|answer| answer.status() != 431));
}
