//! Which agent a request comes from. The key alone says so.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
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
    revoked: CancellationToken,
    /// In Unix seconds, for a job's token.
    expires: Option<u64>,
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
        self.table.write().insert(principal.key, Key::new(principal, None));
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
            Ok(it) => {
                let principal = Principal::new(&it.agent, &it.job, Some(it.subject.clone()));
                Ok(Key::new(principal, Some(it.expires)))
            }
            Err(reason) => {
                warn!("refused a token: {reason}");
                Err(Refusal::unauthorized())
            }
        }
    }
}

impl Key {
    fn new(principal: Arc<Principal>, expires: Option<u64>) -> Arc<Self> {
        Arc::new(Self { principal, revoked: CancellationToken::new(), expires })
    }

    /// Resolves when the key is revoked or expires, which ends the streams that were opened with it.
    pub fn ended(&self) -> impl Future<Output: Send> + use<> {
        let left = |expires: u64| expires.saturating_sub(jsonwebtoken::get_current_timestamp());
        let life = Duration::from_secs(self.expires.map_or(u64::MAX, left));
        tokio::time::timeout(life, self.revoked.clone().cancelled_owned())
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| token.trim())
}
