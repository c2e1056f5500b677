//! Which agent a request comes from. The key alone says so.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::identity::Identities;
use super::response::Refusal;
use crate::config::Config;
use crate::mcp::{KeyId, Principal};
use crate::secret::Secret;

pub struct Keys {
    /// By hash, so that the time of a look-up says nothing about a key.
    table: RwLock<HashMap<KeyId, Arc<Key>>>,
    identities: ArcSwap<Identities>,
}

pub struct Key {
    pub principal: Arc<Principal>,
    /// Ends the streams that were opened with this key.
    pub revoked: CancellationToken,
}

pub fn new_key() -> Secret {
    Secret::new(format!("vk_{}", hex::encode(rand::random::<[u8; 24]>())))
}

impl Keys {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            table: RwLock::default(),
            identities: ArcSwap::from_pointee(Identities::new(config)),
        }
    }

    pub fn configure(&self, config: &Config) {
        self.identities.store(self.identities.load().reloaded(config).into());
    }

    pub fn add(&self, agent: &str, key: &Secret) {
        let principal = Principal::new(agent, key.expose(), None);
        self.table.write().insert(principal.key, Key::new(principal));
    }

    pub fn revoke(&self, key: &Secret) {
        if let Some(key) = self.table.write().remove(&KeyId::of(key.expose().as_bytes())) {
            key.revoked.cancel();
        }
    }

    pub(super) async fn find(&self, headers: &HeaderMap) -> Result<Arc<Key>, Refusal> {
        let token = bearer_token(headers).ok_or_else(Refusal::unauthorized)?;
        if let Some(key) = self.table.read().get(&KeyId::of(token.as_bytes())) {
            return Ok(key.clone());
        }
        let identities = self.identities.load_full();
        if identities.is_empty() {
            return Err(Refusal::unauthorized());
        }
        match Box::pin(identities.verify(token)).await {
            Ok(it) => Ok(Key::new(Principal::new(&it.agent, &it.job, Some(it.subject.clone())))),
            Err(reason) => {
                warn!("refused a token: {reason}");
                Err(Refusal::unauthorized())
            }
        }
    }
}

impl Key {
    fn new(principal: Arc<Principal>) -> Arc<Self> {
        Arc::new(Self { principal, revoked: CancellationToken::new() })
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| token.trim())
}
