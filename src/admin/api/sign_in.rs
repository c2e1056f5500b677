//! Signing in through the operator's browser, and signing out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use http::HeaderMap;
use http::header::{HOST, ORIGIN};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{Api, Body, listing, tools};
use crate::admin::assets::CALLBACK;
use crate::admin::error::{Error, Result};
use crate::credentials::{self, SignIn, SignOut};

/// How long an answer waits for the server's row to show the change.
const PATIENCE: Duration = Duration::from_secs(5);

/// For each server, the latest sign-in whose browser has not come back.
#[derive(Default)]
pub struct Pending(Mutex<HashMap<String, SignIn>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arrival {
    address: Url,
}

/// What the person should know after a sign-out.
#[derive(Default, Serialize)]
pub struct Parting {
    warning: Option<String>,
}

pub async fn begin(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Json<Value>> {
    let config = api.sidecar.config();
    listing(&config, &name)?;
    let callback = callback(&headers).ok_or_else(|| Error::invalid("the request has no origin"))?;
    let sign_in =
        SignIn::begin(config.server(&name)?, api.sidecar.store().clone(), &callback).await?;
    let comes_back = sign_in.redirect_uri() == callback.as_str();
    let answer = json!({"url": sign_in.url(), "comes_back": comes_back});
    api.sign_ins.0.lock().insert(name, sign_in);
    Ok(Json(answer))
}

pub async fn finish(State(api): State<Arc<Api>>, body: Body<Arrival>) -> Result<Json<Value>> {
    let Json(Arrival { address }) = body?;
    let unknown = "this address belongs to no sign-in that is under way here; sign in again";
    let (name, sign_in) = api.sign_ins.take(&address).ok_or_else(|| Error::invalid(unknown))?;
    sign_in.finish(&address).await.map_err(|why| Error::conflict(format!("{name}: {why}")))?;
    reconnect(&api, &name).await;
    Ok(Json(json!({"server": name})))
}

pub async fn sign_out(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<Json<Parting>> {
    let config = api.sidecar.config();
    let listing = listing(&config, &name)?;
    // A server that is off can be signed out. Nothing of an untrusted one may be expanded.
    let defined = listing.server.as_ref().filter(|_| listing.is_defined());
    let server = defined.map_or_else(|| config.server(&name), Ok)?;
    let outcome = credentials::sign_out(server, api.sidecar.store()).await?;
    reconnect(&api, &name).await;
    Ok(Json(outcome.into()))
}

/// The page as the browser reaches it, which behind a port-forward is not where valetkey listens.
fn callback(headers: &HeaderMap) -> Option<Url> {
    let header = |name| headers.get(name)?.to_str().ok();
    let host = header(HOST).map(|host| format!("http://{host}"));
    Url::parse(header(ORIGIN).or(host.as_deref())?).ok()?.join(CALLBACK).ok()
}

/// The outcome shows in the server's status.
async fn reconnect(api: &Api, server: &str) {
    tools::listed(api, server, Duration::ZERO, PATIENCE).await;
}

impl Pending {
    pub fn forget(&self, server: &str) {
        self.0.lock().remove(server);
    }

    fn take(&self, address: &Url) -> Option<(String, SignIn)> {
        let (_, state) = address.query_pairs().find(|(name, _)| name == "state")?;
        self.0.lock().extract_if(|_, sign_in| sign_in.state() == state).next()
    }
}

impl From<SignOut> for Parting {
    fn from(outcome: SignOut) -> Self {
        Self { warning: matches!(outcome, SignOut::Unconfirmed(_)).then(|| outcome.to_string()) }
    }
}
