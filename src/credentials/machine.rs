//! The grants that need no person.

use std::sync::Arc;

use super::error::Error;
use super::github;
use super::oauth::{Client, Identity, Provider};
use super::profile::Profile;
use super::record::Tokens;
use crate::config::{Grant, Server};

/// Asks for one token and drops it, to show that a server's grant works.
pub async fn try_machine_grant(server: &Server) -> Result<(), Error> {
    let profile = Profile::new(server)?;
    tokens(&profile, async { Provider::discover(&profile).await.map(Arc::new) }).await.map(drop)
}

/// `discovery` is awaited only by the grants that go to an OAuth issuer.
pub async fn tokens(
    profile: &Profile<'_>,
    discovery: impl Future<Output = Result<Arc<Provider>, Error>>,
) -> Result<Tokens, Error> {
    if let Grant::GithubApp(app) = &profile.oauth.grant {
        return github::installation_token(profile, app).await;
    }
    let provider = discovery.await?;
    let scope = profile.scope()?.unwrap_or_else(|| provider.scope.clone());
    let mut identity = Identity::configured(profile)?;
    let assertion = profile.assertion().await?;
    if profile.oauth.grant == Grant::ClientCredentials {
        identity.assertion = assertion;
        return Client::new(provider, identity).client_credentials(&scope).await;
    }
    let assertion = match assertion {
        Some(assertion) => assertion,
        None => identity.vouch_for_itself(&provider.metadata.issuer)?,
    };
    Client::new(provider, identity).jwt_bearer(&assertion, &scope).await
}
