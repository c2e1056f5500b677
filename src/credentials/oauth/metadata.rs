//! The documents in which a server (RFC 9728) and its issuer (RFC 8414, OpenID) describe themselves.

use http::StatusCode;
use http::header::ACCEPT;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use url::Url;

use super::guard::Guard;
use crate::credentials::error::{Error, shown};
use crate::credentials::fetch;

#[derive(Deserialize)]
pub struct ResourceMetadata {
    pub resource: String,
    #[serde(default, deserialize_with = "or_default")]
    pub authorization_servers: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub scopes_supported: Vec<String>,
}

#[derive(Deserialize)]
pub struct IssuerMetadata {
    pub issuer: String,
    pub token_endpoint: String,
    pub authorization_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub scopes_supported: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub grant_types_supported: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub code_challenge_methods_supported: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub client_id_metadata_document_supported: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub authorization_response_iss_parameter_supported: bool,
}

impl ResourceMetadata {
    /// Looks where the server's challenge pointed, else at the well-known addresses.
    pub async fn find(
        guard: &Guard,
        server: &Url,
        named: Option<Url>,
    ) -> Result<Option<Self>, Error> {
        const NAME: &str = "/.well-known/oauth-protected-resource";
        let well_known = [format!("{NAME}{}", path_of(server)), NAME.to_owned()];
        first(guard, named.into_iter().chain(on(server, well_known))).await
    }

    /// Whether this describes `server` or a folder above it. If not, a token for it is another server's.
    pub fn covers(&self, server: &Url) -> bool {
        Url::parse(&self.resource).is_ok_and(|resource| {
            let below = path_of(server).strip_prefix(path_of(&resource));
            resource.origin() == server.origin()
                && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
        })
    }
}

impl IssuerMetadata {
    /// Looks at the well-known addresses, in the order that MCP prescribes.
    pub async fn find(guard: &Guard, issuer: &Url) -> Result<Option<Self>, Error> {
        let path = path_of(issuer);
        let well_known = [
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
            format!("{path}/.well-known/openid-configuration"),
        ];
        first(guard, on(issuer, well_known)).await
    }
}

/// Whether a list of what is supported names `item`.
pub fn lists(list: &[String], item: &str) -> bool {
    list.iter().any(|listed| listed == item)
}

fn path_of(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn on(base: &Url, paths: impl IntoIterator<Item = String>) -> impl Iterator<Item = Url> {
    let origin = base.origin().ascii_serialization();
    paths.into_iter().filter_map(move |path| Url::parse(&format!("{origin}{path}")).ok())
}

/// Sites answer an unknown address with anything from a 401 to their home page, so all of that means
/// "not here". An outage does not, or it would pass for a server without OAuth.
async fn first<T: DeserializeOwned>(
    guard: &Guard,
    addresses: impl Iterator<Item = Url>,
) -> Result<Option<T>, Error> {
    let mut outage = None;
    for url in addresses.collect::<indexmap::IndexSet<_>>() {
        let request = guard.client(&url).await?.get(url.clone()).header(ACCEPT, "application/json");
        let response = fetch::whole(request, fetch::BRIEFLY).await?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            outage.get_or_insert(Error::new(format!("{} answered HTTP {status}", shown(&url))));
        } else if status.is_success()
            && let Ok(document) = serde_json::from_slice(response.body())
        {
            return Ok(Some(document));
        }
    }
    outage.map_or(Ok(None), Err)
}

/// Many issuers write `null` for what they leave out.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn metadata_that_a_public_server_places_on_loopback_is_not_fetched() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let guard = Guard::new(&"https://192.0.2.1/mcp".parse().unwrap(), false).await;

        for host in ["127.0.0.1", "localhost"] {
            let issuer = format!("http://{host}:{port}").parse().unwrap();
            let refusal = IssuerMetadata::find(&guard, &issuer).await.err().unwrap();
            assert!(refusal.to_string().contains("private address"), "{refusal}");
        }
        assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }

    #[test]
    fn metadata_covers_its_own_server_only() {
        let covers = |resource: &str| {
            let metadata = serde_json::json!({"resource": resource, "scopes_supported": null});
            let metadata: ResourceMetadata = serde_json::from_value(metadata).unwrap();
            metadata.covers(&"https://a.example/v1/mcp?x=1".parse().unwrap())
        };
        for resource in ["https://a.example", "https://a.example/v1/", "https://a.example/v1/mcp/"]
        {
            assert!(covers(resource), "{resource}");
        }
        for resource in ["https://b.example/v1/mcp", "https://a.example/v1/m", "api://a", "mcp"] {
            assert!(!covers(resource), "{resource}");
        }
    }
}
