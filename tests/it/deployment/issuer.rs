//! An OIDC issuer whose tokens are shaped like GitLab's.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::harness::Site;

pub struct SigningKey {
    header: Header,
    private: EncodingKey,
}

impl SigningKey {
    pub fn new(id: &str, algorithm: Algorithm) -> SigningKey {
        let pem = |kind| rcgen::KeyPair::generate_for(kind).unwrap().serialize_pem();
        let private = match algorithm {
            Algorithm::ES256 => {
                EncodingKey::from_ec_pem(pem(&rcgen::PKCS_ECDSA_P256_SHA256).as_bytes())
            }
            Algorithm::HS256 => EncodingKey::from_secret(&[7; 32]),
            _ => EncodingKey::from_rsa_pem(pem(&rcgen::PKCS_RSA_SHA256).as_bytes()),
        };
        let mut header = Header::new(algorithm);
        header.kid = Some(id.to_owned());
        SigningKey { header, private: private.unwrap() }
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_as(self.header.alg, claims)
    }

    pub fn sign_as(&self, algorithm: Algorithm, claims: &Value) -> String {
        let mut header = self.header.clone();
        header.alg = algorithm;
        jsonwebtoken::encode(&header, claims, &self.private).unwrap()
    }

    pub fn jwk(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.private, self.header.alg).unwrap());
        jwk["kid"] = json!(self.header.kid);
        jwk
    }
}

#[derive(Default)]
pub struct Published {
    pub discovery: Value,
    pub keys: Vec<Value>,
    pub fetches: u64,
}

pub struct Issuer {
    pub site: Site,
    pub key: SigningKey,
    published: Arc<Mutex<Published>>,
}

impl Issuer {
    pub fn start() -> Issuer {
        type Shared = State<Arc<Mutex<Published>>>;
        let discovery = async |State(published): Shared| Json(published.lock().discovery.clone());
        let keys = async |State(published): Shared| {
            let mut published = published.lock();
            published.fetches += 1;
            Json(json!({"keys": published.keys}))
        };
        let published = Arc::<Mutex<Published>>::default();
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(discovery))
            .route("/keys", get(keys));
        let site = Site::serve(router.with_state(published.clone()));

        let key = SigningKey::new("first", Algorithm::RS256);
        let discovery = json!({"issuer": site.url(""), "jwks_uri": site.url("/keys")});
        *published.lock() = Published { discovery, keys: vec![key.jwk()], fetches: 0 };
        Issuer { site, key, published }
    }

    pub fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock()
    }

    /// An agent's entry in a configuration.
    pub fn agent(&self, claims: Value) -> Value {
        json!({"identity": {"issuer": self.site.url(""), "audience": "valetkey", "claims": claims}})
    }

    /// A job's claims with `changes` made. A null takes a claim away.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({
            "iss": self.site.url(""),
            "aud": "valetkey",
            "sub": "project_path:acme/web:ref_type:branch:ref:main",
            "exp": get_current_timestamp() + 3600,
            "jti": rand::random::<u64>().to_string(),
            "job_id": "1",
            "project_path": "acme/web",
            "ref_protected": "true",
        });
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, changes: Value) -> String {
        self.key.sign(&self.claims(changes))
    }
}
