//! A server's OAuth settings, expanded at the moment that they are needed.

use url::Url;

use super::error::Error;
use super::github;
use super::jwt::SigningKey;
use crate::config::{Assertion, Endpoint, OAuth, Server};
use crate::template::Template;

pub struct Profile<'a> {
    pub server: &'a Server,
    pub oauth: &'a OAuth,
    pub endpoint: Endpoint,
}

impl<'a> Profile<'a> {
    pub fn new(server: &'a Server) -> Result<Self, Error> {
        let oauth = server.oauth().ok_or_else(|| {
            Error::new(
                "it uses no OAuth: it is a local server, has `\"oauth\": false`, \
                 or has an Authorization header of its own",
            )
        })?;
        Ok(Self { server, oauth, endpoint: server.endpoint()? })
    }

    pub fn name(&self) -> &'a str {
        &self.server.name
    }

    pub fn url(&self) -> &Url {
        &self.endpoint.url
    }

    /// The value of one field, without the white space that files tend to have around it.
    pub fn value(&self, field: &str, template: &Template) -> Result<String, Error> {
        Ok(self.server.expand(field, template)?.trim().to_owned())
    }

    pub fn optional(
        &self,
        field: &str,
        template: &Option<Template>,
    ) -> Result<Option<String>, Error> {
        template.as_ref().map(|template| self.value(field, template)).transpose()
    }

    pub fn issuer(&self) -> Result<Option<String>, Error> {
        self.optional("issuer", &self.oauth.issuer)
    }

    pub fn scope(&self) -> Result<Option<String>, Error> {
        self.optional("scope", &self.oauth.scope)
    }

    pub fn signing_key(&self) -> Result<Option<SigningKey>, Error> {
        let pem = self.optional("privateKey", &self.oauth.private_key)?;
        pem.map(|pem| SigningKey::from_pem(self.name(), &pem)).transpose()
    }

    /// The workload's proof of who it is. Such proofs are short-lived, so none is kept.
    pub async fn assertion(&self) -> Result<Option<String>, Error> {
        match &self.oauth.assertion {
            None => Ok(None),
            Some(Assertion::Template(template)) => self.value("assertion", template).map(Some),
            Some(Assertion::GithubActions { audience }) => {
                let audience = self.optional("audience", audience)?;
                github::actions_token(self.name(), audience).await.map(Some)
            }
        }
    }
}
