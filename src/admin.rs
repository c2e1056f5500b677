//! The admin port: health, metrics and the Connectors page.
//!
//! The agent can reach this port. A request to the page passes `guard`, which keeps other web sites
//! out, and one to its `api` also needs one of the `keys`. Every change goes through the `editor`.

mod api;
mod assets;
mod editor;
mod error;
mod guard;
mod health;
mod keys;
mod listener;
mod rules;
mod run_log;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;

pub use self::editor::Target;
use self::guard::Sites;
pub use self::keys::Keys;
pub use self::listener::serve;
pub use self::run_log::follow_run_log;
use crate::app::Sidecar;
use crate::telemetry::activity;

/// A sidecar's admin port. It has the page only if there is an admin key.
pub fn router(sidecar: Arc<Sidecar>) -> Router {
    let health = health::router(sidecar.clone());
    match sidecar.settings().admin_key.clone() {
        Some(key) => health.merge(page(sidecar, Keys::new(key), Target::Store)),
        None => health,
    }
}

/// The Connectors page and its API.
pub fn page(sidecar: Arc<Sidecar>, keys: Keys, target: Target) -> Router {
    activity::start();
    let sites = Arc::new(Sites::new(&sidecar.settings().allowed_origins));
    assets::router()
        .nest("/api", api::router(sidecar, keys, target))
        .layer(from_fn_with_state(sites, guard::guard))
}
