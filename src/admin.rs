//! The admin port: health, metrics and the Connectors page.

mod health;

use std::sync::Arc;

use crate::app::Sidecar;

pub fn router(sidecar: Arc<Sidecar>) -> axum::Router {
    health::router(sidecar)
}
