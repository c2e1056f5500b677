//! `valetkey auth` and `valetkey logout`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;

use super::vendor::{Vendor, oauth_error};
use super::{Auth, Caller, FIX, RECORD, home_for, sign_in, stored};
use crate::harness::{Home, assert_mentions, client, eventually};

#[tokio::test]
async fn a_running_sidecar_picks_a_sign_in_up() {
    let vendor = Vendor::start();
    let home = vendor.home(json!({}));
    let caller = Caller::start(&home).await;
    assert_mentions(&caller.fails().await, &[FIX]);

    sign_in(&home).await;

    eventually("the sign-in", async || caller.read().await.is_ok()).await;
    for (path, mode) in [(RECORD, 0o600), ("state/store", 0o700)] {
        assert_eq!(fs::metadata(home.path(path)).unwrap().permissions().mode() & 0o777, mode);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_browser_is_opened_and_told_how_it_went() {
    let vendor = Vendor::start();
    let home = vendor.home(json!({}));
    let browser = home.write("browser.sh", r#"printf %s "$1" > "$HOME/opened""#);
    let home = home.env("BROWSER", format!("sh {}", browser.display()));
    let mut auth = Auth::start(&home, &[]).await;
    let opened =
        async || fs::read_to_string(home.path("opened")).is_ok_and(|it| it == auth.link.as_str());
    eventually("the browser", opened).await;

    let stray = client().get(auth.parameter("redirect_uri").unwrap() + "?code=x&state=y").send();
    assert_eq!(stray.await.unwrap().status(), 404);
    let page = client().get(auth.last_address().await).send().await.unwrap();

    assert_mentions(&page.text().await.unwrap(), &["Signed in to acme"]);
    auth.process.wait().await.success();
    assert_eq!(vendor.requests("/token")[0].field("code"), "granted");
}

#[tokio::test]
async fn a_pasted_address_may_be_untidy_and_a_wrong_one_can_be_corrected() {
    let vendor = Vendor::start();
    let home = vendor.home(json!({}));
    let mut auth = Auth::start(&home, &["--no-browser"]).await;

    auth.paste("http://localhost/callback?code=old&state=old");
    auth.process.line("not from this sign-in").await;
    let address = auth.last_address().await.replace("http://", "");
    auth.paste(&format!("\n  \"{address}#_=_\" \r"));

    auth.process.wait().await.success();
    assert_eq!(vendor.token_requests(), 1);
}

#[tokio::test]
async fn a_refused_sign_in_leaves_the_earlier_one() {
    let vendor = Vendor::start();
    let home = vendor.signed_in_home();
    let before = home.read(RECORD);
    let mut auth = Auth::start(&home, &["--no-browser"]).await;

    let state = auth.parameter("state").unwrap();
    auth.paste(&format!("/?error=access_denied&error_description=no%1b[2J&state={state}"));

    let said = auth.process.wait().await.failure();
    assert_mentions(&said, &["acme", "access_denied"]);
    assert!(!said.contains('\u{1b}'), "{said:?}");
    assert_eq!(home.read(RECORD), before);
}

#[tokio::test]
async fn a_configured_client_keeps_its_secret_out_of_the_store() {
    let vendor = Vendor::start();
    let redirect = "https://app.example.com";
    let oauth =
        json!({"clientId": "{file:~/id}", "clientSecret": "s3cret-value", "redirectUri": redirect});
    let home = vendor.home(oauth);
    home.write("id", "client-0123456789\n");

    let auth = Auth::start(&home, &["--no-browser"]).await;
    assert_eq!(auth.parameter("client_id").unwrap(), "client-0123456789");
    assert_eq!(auth.parameter("redirect_uri").unwrap(), redirect);
    auth.finish().await.success();
    vendor.expire();
    Caller::start(&home).await.succeeds().await;

    assert!(vendor.requests("/register").is_empty());
    assert!(!home.read(RECORD).contains("s3cret-value"));
    let basic = "Basic Y2xpZW50LTAxMjM0NTY3ODk6czNjcmV0LXZhbHVl";
    assert_eq!(
        Vec::from_iter(vendor.requests("/token").iter().map(|it| it.authorization())),
        [basic; 2]
    );
}

#[tokio::test]
async fn the_next_sign_in_asks_for_the_old_scopes_and_the_missing_one() {
    let vendor = Vendor::start();
    let home = vendor.home(json!({"scope": "read list"}));
    sign_in(&home).await;
    let caller = Caller::start(&home).await;
    vendor.script(|request| {
        let challenge =
            [("www-authenticate", r#"Bearer error="insufficient_scope", scope="write""#)];
        (request.json["method"] == "tools/call")
            .then(|| (StatusCode::FORBIDDEN, challenge).into_response())
    });

    assert_mentions(&caller.fails().await, &["write", FIX]);

    let auth = Auth::start(&home, &["--no-browser"]).await;
    assert_eq!(auth.parameter("scope").unwrap(), "read list write");
    assert_eq!(vendor.token_requests(), 1);
}

#[tokio::test]
async fn auth_says_why_a_server_has_no_sign_in() {
    let vendor = Vendor::start();
    let off = home_for(&vendor.url("/mcp"), json!(false));
    assert_mentions(&off.run(&["auth", "acme"]).await.failure(), &["acme", "uses no OAuth"]);
    assert_mentions(&off.run(&["auth", "acne"]).await.failure(), &["no server `acne`", "acme"]);
    let said = vendor.home(json!({})).run(&["auth", "acme", "--device"]).await.failure();
    assert_mentions(&said, &["no sign-in by device", "--no-browser"]);
}

#[tokio::test]
async fn logout_revokes_both_tokens_and_deletes_them() {
    let vendor = Vendor::start();
    let home = vendor.home(json!({}));
    sign_in(&home).await;
    let record = stored(&home);
    let caller = Caller::start(&home).await;

    assert_mentions(&logout(&home).await, &["acme: signed out", "confirmed"]);

    let revoked =
        Vec::from_iter(vendor.requests("/revoke").iter().map(|it| json!(it.field("token"))));
    assert_eq!(revoked, [record["refresh_token"].clone(), record["access_token"].clone()]);
    assert!(!home.path(RECORD).exists());
    assert_mentions(&caller.fails().await, &[FIX]);
    assert_eq!(logout(&home).await, "acme: not signed in\n");
}

#[tokio::test]
async fn logout_says_when_the_server_did_not_confirm() {
    let vendor = Vendor::start();
    let unconfirmed = async |cause: &str, home: Home| {
        assert_mentions(&logout(&home).await, &["did not confirm", cause]);
        assert!(!home.path(RECORD).exists());
    };
    vendor.script(|request| (request.path == "/revoke").then(|| oauth_error("invalid_client")));
    unconfirmed("invalid_client", vendor.signed_in_home()).await;
    vendor.books().metadata = json!({"revocation_endpoint": null});
    unconfirmed("offers no revocation", vendor.signed_in_home()).await;
    vendor.site.stop().await;
    unconfirmed("cannot be reached", vendor.signed_in_home()).await;
}

#[tokio::test]
async fn logout_reaches_the_issuer_of_a_server_that_is_off_and_down() {
    let (server, issuer) = (Vendor::start(), Vendor::start());
    let entry = json!({"type": "remote", "url": server.url("/mcp"), "enabled": false});
    let home = Home::new().config(json!({"mcp": {"acme": entry}}));
    let mut record = server.record();
    record["issuer"] = json!(issuer.url(""));
    home.write(RECORD, record);
    server.site.stop().await;

    assert_mentions(&logout(&home).await, &["confirmed that"]);
    assert_eq!(issuer.requests("/revoke").len(), 1);
}

#[tokio::test]
async fn a_suggested_server_is_enabled_signed_in_called_and_revoked_when_removed() {
    const FILE: &str = ".config/valetkey/mcp.json";
    let (vendor, home) = (Vendor::start(), Home::new());
    let enabled = home.run(&["enable", "sentry"]).await;
    assert_mentions(&enabled.stderr, &["valetkey auth sentry"]);
    let written = home.read(FILE);
    assert_mentions(&written, &["https://mcp.sentry.dev/mcp"]);
    home.write(FILE, written.replace("https://mcp.sentry.dev/mcp", &vendor.url("/mcp")));

    Auth::of("sentry", &home, &["--no-browser"]).await.finish().await.success();
    assert_eq!(home.run(&["call", "sentry_read_notes"]).await.success(), "buy milk\n");

    assert_mentions(&home.run(&["remove", "sentry"]).await.stderr, &["signed out", "confirmed"]);
    assert_eq!(vendor.requests("/revoke").len(), 2);
    assert!(!home.path("state/store/sentry.json").exists());
}

#[tokio::test]
async fn auth_says_when_the_server_is_still_off() {
    let vendor = Vendor::start();
    let entry = json!({"url": vendor.url("/mcp"), "enabled": false});
    let home = Home::new().config(json!({"mcp": {"acme": entry}}));
    let ran = Auth::start(&home, &["--no-browser"]).await.finish().await;
    assert_mentions(&ran.stderr, &["valetkey enable acme"]);
    ran.success();
}

pub async fn logout(home: &Home) -> String {
    home.run(&["logout", "acme"]).await.success()
}
