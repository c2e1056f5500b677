//! The requests that valetkey makes as an issuer's client.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use oauth2::basic::{BasicClient, BasicTokenResponse};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    DeviceAuthorizationUrl, EndpointNotSet, EndpointSet, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, RefreshToken, Scope, TokenResponse, TokenUrl,
};
use url::Url;

use super::guard::parse_address;
use super::transport::{failure, malformed, refusal};
use super::{ClientAuth, Identity, Provider};
use crate::credentials::error::{Error, quote};
use crate::credentials::record::Tokens;

pub type DeviceCode = oauth2::StandardDeviceAuthorizationResponse;

type Protocol =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

pub struct Client {
    pub provider: Arc<Provider>,
    pub identity: Identity,
}

/// A visit to the issuer's page that has not come back yet.
pub struct Authorization {
    pub url: Url,
    pub state: CsrfToken,
    pub redirect: RedirectUrl,
    verifier: PkceCodeVerifier,
}

/// Adds `resource` to any of the `oauth2` crate's requests, which share the method but no trait.
macro_rules! for_resource {
    ($client:ident, $request:expr) => {
        match &$client.provider.resource {
            Some(resource) => $request.add_extra_param("resource", resource.as_str()),
            None => $request,
        }
    };
}

impl Client {
    pub fn new(provider: Arc<Provider>, identity: Identity) -> Self {
        Self { provider, identity }
    }

    /// Prepares a visit to `page`, which [`Provider::authorization_page`] gave.
    pub fn authorize(
        &self,
        page: Url,
        redirect: &str,
        scope: &str,
    ) -> Result<Authorization, Error> {
        let redirect = RedirectUrl::new(redirect.to_owned())
            .map_err(|error| Error::new(format!("oauth.redirectUri is no URL: {error}")))?;
        let protocol = self.protocol()?.set_auth_uri(AuthUrl::from_url(page));
        let protocol = protocol.set_redirect_uri(redirect.clone());
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let request = protocol.authorize_url(CsrfToken::new_random).set_pkce_challenge(challenge);
        let mut request = for_resource!(self, request).add_scopes(scopes(scope));
        // OpenID issuers ignore `offline_access` without it.
        if scope.split(' ').any(|scope| scope == "offline_access") {
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) = request.url();
        Ok(Authorization { url, state, redirect, verifier })
    }

    /// Checks the address that the browser came back to, and exchanges its code.
    pub async fn redeem(&self, visit: Authorization, returned: &Url) -> Result<Tokens, Error> {
        let code = self.code(&visit, returned)?;
        let protocol = self.protocol()?.set_redirect_uri(visit.redirect);
        let request = protocol.exchange_code(code).set_pkce_verifier(visit.verifier);
        for_resource!(self, request).request_async(self).await.map(tokens).map_err(failure)
    }

    pub async fn refresh(&self, token: String) -> Result<Tokens, Error> {
        let (protocol, token) = (self.protocol()?, RefreshToken::new(token));
        let request = protocol.exchange_refresh_token(&token);
        for_resource!(self, request).request_async(self).await.map(tokens).map_err(failure)
    }

    pub async fn client_credentials(&self, scope: &str) -> Result<Tokens, Error> {
        let protocol = self.protocol()?;
        let request = protocol.exchange_client_credentials().add_scopes(scopes(scope));
        for_resource!(self, request).request_async(self).await.map(tokens).map_err(failure)
    }

    pub async fn jwt_bearer(&self, assertion: &str, scope: &str) -> Result<Tokens, Error> {
        let url = self.provider.endpoint("token_endpoint", &self.provider.metadata.token_endpoint);
        let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
        let mut form = vec![("grant_type", grant), ("assertion", assertion)];
        form.extend(Some(("scope", scope)).filter(|_| !scope.is_empty()));
        form.extend(self.provider.resource.as_deref().map(|resource| ("resource", resource)));
        let answer = self.post(url.await?, &form).await?;
        serde_json::from_slice(&answer).map(tokens).map_err(|_| malformed())
    }

    pub async fn device_code(&self, endpoint: Url, scope: &str) -> Result<DeviceCode, Error> {
        let endpoint = DeviceAuthorizationUrl::from_url(endpoint);
        let protocol = self.protocol()?.set_device_authorization_url(endpoint);
        let request = protocol.exchange_device_code().add_scopes(scopes(scope));
        for_resource!(self, request).request_async(self).await.map_err(failure)
    }

    /// Asks until the person has answered or the code has run out.
    pub async fn await_device(&self, code: &DeviceCode) -> Result<Tokens, Error> {
        let protocol = self.protocol()?;
        let request = protocol.exchange_device_access_token(code);
        let pause = |interval: Duration| tokio::time::sleep(interval.max(Duration::from_secs(1)));
        let answer = for_resource!(self, request).request_async(self, pause, None).await;
        answer.map(tokens).map_err(failure)
    }

    /// RFC 7009. `kind` is `access_token` or `refresh_token`.
    pub async fn revoke(&self, kind: &str, token: &str) -> Result<(), Error> {
        let endpoint = self.provider.metadata.revocation_endpoint.as_ref();
        let endpoint = endpoint.ok_or_else(|| Error::new("the issuer offers no revocation"))?;
        let url = self.provider.endpoint("revocation_endpoint", endpoint).await?;
        self.post(url, &[("token", token), ("token_type_hint", kind)]).await.map(drop)
    }

    /// The secret and how to send it, unless the client proves itself in another way.
    pub(super) fn secret(&self) -> Option<(ClientAuth, &str)> {
        let Identity { secret, method, key: None, assertion: None, .. } = &self.identity else {
            return None;
        };
        let method = method.unwrap_or_else(|| ClientAuth::for_secret(&self.provider.metadata));
        Some((method, secret.as_deref()?)).filter(|_| method != ClientAuth::None)
    }

    fn protocol(&self) -> Result<Protocol, Error> {
        let id = self.identity.id.clone().ok_or_else(|| Error::new("oauth.clientId is missing"))?;
        let url = parse_address("token_endpoint", &self.provider.metadata.token_endpoint)?;
        let protocol = BasicClient::new(ClientId::new(id)).set_token_uri(TokenUrl::from_url(url));
        let Some((method, secret)) = self.secret() else { return Ok(protocol) };
        let place = match method {
            ClientAuth::ClientSecretPost => AuthType::RequestBody,
            _ => AuthType::BasicAuth,
        };
        Ok(protocol.set_client_secret(ClientSecret::new(secret.to_owned())).set_auth_type(place))
    }

    /// Nothing in the address is believed, not even an error, before `state` and `iss` (RFC 9207) are right.
    fn code(&self, visit: &Authorization, returned: &Url) -> Result<AuthorizationCode, Error> {
        let parameter = |name: &str| {
            returned.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        if parameter("state").as_ref() != Some(visit.state.secret()) {
            return Err(Error::new("that address belongs to another sign-in"));
        }
        let metadata = &self.provider.metadata;
        match parameter("iss") {
            Some(issuer) if issuer != metadata.issuer => {
                let (found, expected) = (quote(&issuer), quote(&metadata.issuer));
                return Err(Error::new(format!(
                    "the answer came from {found}, not from {expected}"
                )));
            }
            None if metadata.authorization_response_iss_parameter_supported => {
                return Err(Error::new("the answer lacks the `iss` that its issuer promises"));
            }
            _ => {}
        }
        if let Some(code) = parameter("error") {
            return Err(refusal(&code, parameter("error_description").as_deref()));
        }
        parameter("code").map(AuthorizationCode::new).ok_or_else(malformed)
    }
}

fn scopes(scope: &str) -> impl Iterator<Item = Scope> {
    scope.split_whitespace().map(|scope| Scope::new(scope.to_owned()))
}

fn tokens(answer: BasicTokenResponse) -> Tokens {
    Tokens {
        access_token: answer.access_token().secret().clone(),
        refresh_token: answer.refresh_token().map(|token| token.secret().clone()),
        expires_at: answer.expires_in().and_then(|life| Timestamp::now().checked_add(life).ok()),
        scope: answer
            .scopes()
            .map(|scopes| super::union(scopes.iter().map(|scope| scope.as_str()))),
    }
}
