//! Knows an agent by a CI job's or a pod's OIDC token, in place of a key.

mod claims;
mod issuer;
mod published;

use std::collections::HashMap;
use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Validation, dangerous, get_current_timestamp};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use self::claims::{Candidate, Claims};
use self::issuer::Issuer;
use crate::config::Config;

const MAX_TOKEN_BYTES: usize = 16 * 1024;
/// How far an issuer's clock may be ahead. A token gets no time beyond its expiry.
const CLOCK_SKEW_SECONDS: u64 = 60;
/// A token is checked again this often, so that it ends with a key that its issuer withdraws.
const RECHECK_SECONDS: u64 = 60;
const MAX_REMEMBERED: usize = 4096;

/// The agents of one configuration that have an `identity`.
pub struct Identities {
    by_issuer: HashMap<String, Trusted>,
    /// By the token's hash.
    remembered: RwLock<HashMap<[u8; 32], Remembered>>,
}

struct Remembered {
    verified: Arc<Verified>,
    /// The second from which the token must be checked again.
    until: u64,
}

struct Trusted {
    issuer: Arc<Issuer>,
    agents: Vec<Candidate>,
}

/// Whom a token stands for.
#[derive(Debug)]
pub struct Verified {
    pub agent: String,
    pub subject: String,
    /// Differs between jobs, and is the same on every replica and for each of one job's tokens.
    pub job: String,
    /// In Unix seconds.
    pub expires: u64,
}

impl Identities {
    pub fn new(config: &Config) -> Self {
        Self::with_issuers(config, &HashMap::new())
    }

    /// Keeps the issuers' keys, so that a reload locks nobody out while an issuer is down.
    pub fn reloaded(&self, config: &Config) -> Self {
        Self::with_issuers(config, &self.by_issuer)
    }

    fn with_issuers(config: &Config, earlier: &HashMap<String, Trusted>) -> Self {
        let mut by_issuer = HashMap::new();
        for (name, agent) in &config.agents {
            let Some(identity) = &agent.identity else { continue };
            let trusted = by_issuer.entry(identity.issuer.clone()).or_insert_with_key(|url| {
                let known = earlier.get(url).map(|trusted| trusted.issuer.clone());
                Trusted { issuer: known.unwrap_or_else(|| Issuer::new(url)), agents: Vec::new() }
            });
            trusted.agents.push(Candidate::new(name, identity));
        }
        Self { by_issuer, remembered: RwLock::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_issuer.is_empty()
    }

    /// Costs one hash for a token that was accepted within the last minute.
    pub async fn verify(&self, token: &str) -> Result<Arc<Verified>, Refusal> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Refusal::TooLong);
        }
        let (hash, now) = (<[u8; 32]>::from(Sha256::digest(token)), get_current_timestamp());
        if let Some(Remembered { verified, until }) = self.remembered.read().get(&hash)
            && now < *until
        {
            return Ok(verified.clone());
        }

        let (trusted, claims) = self.authenticate(token).await?;
        let agent = claims.sole_agent(&trusted.agents)?;
        let verified = Arc::new(Verified {
            agent: agent.to_owned(),
            subject: claims.text("sub").to_owned(),
            job: claims.job(agent, token),
            expires: claims.expiry(),
        });

        let mut remembered = self.remembered.write();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        let until = verified.expires.min(now + RECHECK_SECONDS);
        remembered.insert(hash, Remembered { verified: verified.clone(), until });
        Ok(verified)
    }

    /// The claims of a token that a trusted issuer has signed, and that is valid now.
    async fn authenticate(&self, token: &str) -> Result<(&Trusted, Claims), Refusal> {
        // What is read unchecked only chooses among configured issuers and their keys.
        let unchecked: Claims =
            dangerous::insecure_decode_claims(token).map_err(|_| Refusal::NotAToken)?;
        let issuer = unchecked.text("iss");
        let trusted = self.by_issuer.get(issuer).ok_or_else(|| Refusal::Issuer(brief(issuer)))?;

        let header = jsonwebtoken::decode_header(token).map_err(|_| Refusal::Algorithm)?;
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(Refusal::Algorithm);
        }
        let key = trusted.issuer.key(header.kid.as_deref(), header.alg).await?;

        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "sub"]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;
        validation.reject_tokens_expiring_in_less_than = CLOCK_SKEW_SECONDS;
        // Each agent has an audience of its own, which is checked with its claims.
        validation.validate_aud = false;
        Ok((trusted, jsonwebtoken::decode(token, &key, &validation)?.claims))
    }
}

/// Why a token is not accepted. It is for the log, and never holds the token.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is neither a known key nor a JWT")]
    NotAToken,
    #[error("the token is longer than {MAX_TOKEN_BYTES} bytes")]
    TooLong,
    #[error("no agent's identity has the token's issuer {0:?}")]
    Issuer(String),
    #[error("the token is unsigned, or its algorithm is not that of the issuer's key")]
    Algorithm,
    #[error("{issuer} publishes no signing key {id:?}")]
    UnknownKey { issuer: String, id: String },
    #[error("the keys of {issuer} could not be fetched: {cause}")]
    IssuerDown { issuer: String, cause: String },
    #[error("the token's signature was not made with the issuer's key")]
    Signature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    Early,
    #[error("the token is malformed: {0}")]
    Malformed(String),
    #[error("the token of {subject:?} matches no agent: {}", .misfits.join("; "))]
    NoAgent { subject: String, misfits: Vec<String> },
    #[error("the token of {subject:?} matches the agents {}; narrow their claims", .agents.join(" and "))]
    SeveralAgents { subject: String, agents: Vec<String> },
}

impl From<jsonwebtoken::errors::Error> for Refusal {
    fn from(error: jsonwebtoken::errors::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidSignature => Self::Signature,
            ErrorKind::ExpiredSignature => Self::Expired,
            ErrorKind::ImmatureSignature => Self::Early,
            _ => Self::Malformed(brief(&error.to_string())),
        }
    }
}

/// Anyone who reaches the port can write a token, so what is logged of one is kept short.
fn brief(text: &str) -> String {
    text.chars().take(200).collect()
}
