//! A call is sent again only when the server cannot have run it, and once for each cause.

use serde_json::json;

use super::{assert_runs, call, failure, hold, once, only, routes, serve};
use crate::harness::{Answer, Era, Home, Mock, Sidecar, assert_mentions};

#[tokio::test]
async fn a_call_that_may_have_run_is_not_sent_again() {
    for era in Era::BOTH {
        for status in [400, 403, 408, 409, 429, 500, 502, 503, 504] {
            let server = Mock::http(era).script(once("tools/call", Answer::status(status)));
            let sidecar = serve(&server).await;

            let result = call(&sidecar.agent(era).await, "echo").await;

            assert_mentions(failure(&result), &["db", &status.to_string()]);
            assert!(status < 500 || failure(&result).contains("may have run"), "{result}");
            assert_eq!(server.seen("tools/call").len(), 1, "{status} of a {era:?} server");
        }
    }
}

#[tokio::test]
async fn a_call_is_not_sent_again_when_its_connection_breaks() {
    for server in [Mock::http(Era::Legacy), Mock::http(Era::Modern), Mock::sse()] {
        let server = server.script(once("tools/call", Answer::Silence));
        let sidecar = serve(&server).await;
        let agent = sidecar.agent(Era::Legacy).await;

        let pending = super::Pending::call(&agent, "echo");
        server.sees("tools/call").await;
        server.site().stop().await;
        server.site().resume();

        assert_mentions(failure(&pending.result().await), &["may have run"]);
        assert_eq!(server.seen("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_call_is_not_sent_again_when_its_stream_ends_without_an_answer() {
    for era in Era::BOTH {
        let server = Mock::http(era);
        let sidecar = serve(&server).await;
        let (call, held) = hold(&sidecar.agent(era).await, &server).await;

        held.progress(1, "").await;
        drop(held);

        assert_mentions(failure(&call.result().await), &["may have run"]);
        assert_eq!(server.seen("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_silent_call_times_out_and_is_cancelled_but_progress_restarts_the_clock() {
    for era in Era::BOTH {
        let server = Mock::http(era);
        let sidecar = Sidecar::start(only(server.entry_with(json!({"timeout": 3000})))).await;
        let (call, held) = hold(&sidecar.agent(era).await, &server).await;

        for step in 1..=16 {
            held.progress(step, "").await;
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }

        let mut events = call.events().await;
        for step in 1..=16 {
            assert_eq!(events.next().await["params"]["progress"], step);
        }
        assert_mentions(failure(&events.next().await["result"]), &["may have run", "timeout"]);
        held.cancelled().await;
        assert_eq!(server.seen("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_refusal_that_does_not_go_away_is_retried_once_at_most() {
    let refusals: [(Era, fn() -> Answer); 4] = [
        (Era::Legacy, || Answer::status(404)),
        (Era::Legacy, || Answer::status(401)),
        (Era::Modern, || Answer::Error(-32020, "Header mismatch".into())),
        (Era::Modern, || Answer::Error(-32022, "Unsupported version".into())),
    ];
    for (era, refusal) in refusals {
        let server = Mock::http(era).script(move |seen| (seen.tool() == "echo").then(refusal));
        let sidecar = serve(&server).await;

        for agent in routes(&sidecar).await {
            let before = server.seen("tools/call").len();
            let mut answer = super::Pending::call(&agent, "echo").events().await;

            // Agents answer a 401 by signing in, and a 404 by repeating the call.
            assert_eq!(answer.status, 200, "{agent}");
            assert_eq!(answer.header("www-authenticate"), None);
            failure(&answer.finish().await["result"]);
            assert!(server.seen("tools/call").len() - before <= 2);
        }
    }
}

#[tokio::test]
async fn after_a_401_the_call_is_sent_again_with_a_credential_that_has_changed() {
    let home = Home::new();
    let token = home.write("token", "old-token-0123456789");
    let rotating = home.clone();
    let server = Mock::http(Era::Modern).script(move |seen| {
        (seen.tool() == "echo" && seen.header("authorization")?.contains("old")).then(|| {
            rotating.write("token", "new-token-0123456789");
            Answer::status(401)
        })
    });
    let headers = json!({"Authorization": format!("Bearer {{file:{}}}", token.display())});
    let sidecar = home.config(only(server.entry_with(json!({"headers": headers})))).serve().await;

    assert_runs(&sidecar.agent(Era::Modern).await, "echo").await;

    assert_eq!(server.seen("tools/call").len(), 2);
}

#[tokio::test]
async fn a_call_that_fails_with_a_4xx_is_not_sent_again_though_ping_is_refused_too() {
    for ping_status in [400, 404] {
        let server = Mock::http(Era::Legacy).script(move |seen| match seen.method() {
            "tools/call" => Some(Answer::http((http::StatusCode::BAD_REQUEST, "row 7 is bad"))),
            "ping" => Some(Answer::status(ping_status)),
            _ => None,
        });
        let sidecar = serve(&server).await;

        let result = call(&sidecar.agent(Era::Legacy).await, "echo").await;

        assert!(failure(&result).contains("row 7 is bad"), "{result}");
        assert_eq!(server.seen("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_call_that_is_turned_away_in_a_later_round_may_have_run() {
    let server = Mock::http(Era::Modern).script(|seen| {
        let not_yet = json!({"resultType": "input_required", "requestState": "half done"});
        (seen.tool() == "echo").then(|| match seen.params().get("requestState") {
            None => Answer::Result(not_yet),
            Some(_) => Answer::status(429),
        })
    });
    let sidecar = serve(&server).await;

    let result = call(&sidecar.agent(Era::Legacy).await, "echo").await;

    assert_mentions(failure(&result), &["may have run", "429"]);
}
