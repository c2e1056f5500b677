//! How a server's tokens are obtained.

use std::collections::BTreeMap;

use crate::template::Template;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OAuth {
    pub grant: Grant,
    pub client_id: Option<Template>,
    pub client_secret: Option<Template>,
    pub client_metadata_url: Option<Template>,
    pub scope: Option<Template>,
    pub callback_port: Option<u16>,
    pub redirect_uri: Option<Template>,
    pub issuer: Option<Template>,
    pub resource: Resource,
    pub allow_private: bool,
    pub private_key: Option<Template>,
    pub assertion: Option<Assertion>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Grant {
    #[default]
    AuthorizationCode,
    ClientCredentials,
    JwtBearer,
    GithubApp(GithubApp),
}

#[derive(Clone, Debug, PartialEq)]
pub struct GithubApp {
    pub app_id: Template,
    pub installation_id: Template,
    pub api_url: Option<Template>,
    pub repositories: Vec<String>,
    pub permissions: BTreeMap<String, String>,
}

/// The `resource` parameter of RFC 8707.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Resource {
    #[default]
    Server,
    Omit,
    Value(Template),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Assertion {
    Template(Template),
    /// The job's OIDC token, fetched anew each time.
    GithubActions {
        audience: Option<Template>,
    },
}

impl OAuth {
    /// The fields that can hold a credential, by their keys.
    pub(super) fn credentials(&self) -> impl Iterator<Item = (&'static str, &Template)> {
        let assertion = match &self.assertion {
            Some(Assertion::Template(template)) => Some(template),
            _ => None,
        };
        let fields = [
            ("clientSecret", self.client_secret.as_ref()),
            ("privateKey", self.private_key.as_ref()),
            ("assertion", assertion),
        ];
        fields.into_iter().filter_map(|(key, template)| Some((key, template?)))
    }
}
