//! The JSON API under `/api/`.

mod add;
mod audience;
mod changes;
mod overview;
mod sign_in;
mod tools;

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, patch, post};
use axum::{Extension, Json, Router};
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use serde::Serialize;
use serde_json::{Value, json};

use super::editor::{Editor, Target};
use super::error::{Error, Result};
use super::keys::{Keys, Proof};
use crate::app::Sidecar;
use crate::config::{Config, Listing};
use crate::secret::redactor;
use crate::telemetry::activity;

const LARGEST_REQUEST: usize = 64 * 1024;
const CALLS_SHOWN: usize = 200;

struct Api {
    sidecar: Arc<Sidecar>,
    keys: Keys,
    editor: Editor,
    sign_ins: sign_in::Pending,
}

/// A request's JSON, or why it is none.
type Body<T> = Result<Json<T>, JsonRejection>;

pub fn router(sidecar: Arc<Sidecar>, keys: Keys, target: Target) -> Router {
    let editor = Editor { sidecar: sidecar.clone(), target };
    let api = Arc::new(Api { sidecar, keys, editor, sign_ins: sign_in::Pending::default() });
    Router::new()
        .route("/session", post(new_session))
        .route("/servers", get(overview::show).post(add::add))
        .route("/servers/{name}", patch(changes::turn).delete(changes::remove))
        .route("/servers/{name}/diagnosis", post(overview::diagnose))
        .route("/servers/{name}/tools", get(tools::show).put(tools::save))
        .route("/servers/{name}/tools/preview", post(tools::preview))
        .route("/servers/{name}/sign-in", post(sign_in::begin).delete(sign_in::sign_out))
        .route("/sign-in", post(sign_in::finish))
        .route("/activity", get(latest_calls))
        .fallback(async || Error::new(StatusCode::NOT_FOUND, "the API has no such path"))
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .layer(from_fn_with_state(api.clone(), authenticate))
        .with_state(api)
}

/// There are no cookies, so a browser never proves anything on another site's behalf.
async fn authenticate(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Response {
    let header = request.headers().get(AUTHORIZATION).map(|it| it.as_bytes().split_at_checked(7));
    let proof = match header.flatten() {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => {
            api.keys.check(token.trim_ascii()).await
        }
        _ => None,
    };
    let Some(proof) = proof else {
        let refusal = Error::new(StatusCode::UNAUTHORIZED, "send the admin key as a bearer token");
        return ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    };
    request.extensions_mut().insert(proof);
    next.run(request).await
}

async fn new_session(
    State(api): State<Arc<Api>>,
    Extension(proof): Extension<Proof>,
) -> Result<Json<Value>> {
    if proof != Proof::Key {
        return Err(Error::new(StatusCode::UNAUTHORIZED, "a session cannot renew itself"));
    }
    Ok(Json(json!({"token": api.keys.new_session().map_err(Error::failed)?})))
}

async fn latest_calls() -> Json<Value> {
    let calls: Vec<_> = activity::since(0).into_iter().rev().take(CALLS_SHOWN).collect();
    Json(json!({"calls": calls, "buckets": activity::buckets()}))
}

fn listing<'a>(config: &'a Config, name: &str) -> Result<&'a Listing> {
    config.listing(name).map_err(|error| Error::new(StatusCode::NOT_FOUND, error))
}

/// For an answer that quotes a server or the configuration.
fn redacted(answer: &impl Serialize) -> Result<Response> {
    let json = serde_json::to_vec(answer).map_err(Error::failed)?;
    let json = redactor().redact_json(&json).map_or(json, |(clean, _)| clean);
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}
