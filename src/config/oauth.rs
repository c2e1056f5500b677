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
    /// The templates that go into a request, by their keys.
    pub(super) fn templates(&self) -> impl Iterator<Item = (&'static str, &Template)> {
        let assertion = match &self.assertion {
            Some(Assertion::Template(template)) => Some(template),
            _ => None,
        };
        let resource = match &self.resource {
            Resource::Value(template) => Some(template),
            _ => None,
        };
        let app = match &self.grant {
            Grant::GithubApp(app) => Some(app),
            _ => None,
        };
        let fields = [
            ("clientId", self.client_id.as_ref()),
            ("clientSecret", self.client_secret.as_ref()),
            ("clientMetadataUrl", self.client_metadata_url.as_ref()),
            ("scope", self.scope.as_ref()),
            ("redirectUri", self.redirect_uri.as_ref()),
            ("issuer", self.issuer.as_ref()),
            ("resource", resource),
            ("privateKey", self.private_key.as_ref()),
            ("assertion", assertion),
            ("appId", app.map(|app| &app.app_id)),
            ("installationId", app.map(|app| &app.installation_id)),
            ("apiUrl", app.and_then(|app| app.api_url.as_ref())),
        ];
        fields.into_iter().filter_map(|(key, template)| Some((key, template?)))
    }
}
