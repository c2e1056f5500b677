//! Carries the `oauth2` crate's requests: through the guard, with the client's assertion if it has one.

use futures_util::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use oauth2::{
    AsyncHttpClient, ErrorResponseType, HttpRequest, HttpResponse, RequestTokenError,
    StandardErrorResponse,
};
use serde_json::{Map, Value};
use url::{Url, form_urlencoded};

use super::{Client, ClientAuth};
use crate::credentials::error::{Error, Kind, quote, shown};
use crate::credentials::fetch;

const JSON: HeaderValue = HeaderValue::from_static("application/json");

impl<'c> AsyncHttpClient<'c> for Client {
    type Error = Error;
    type Future = BoxFuture<'c, Result<HttpResponse, Error>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (head, mut form) = request.into_parts();
            let url = self.provider.endpoint("the endpoint", &head.uri.to_string()).await?;
            // Made for each request, because an issuer accepts each assertion once.
            let assertion = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(self.assertion()?)
                .finish();
            if !assertion.is_empty() {
                form.extend(format!("&{assertion}").bytes());
            }
            let request = self.provider.guard.client(&url).await?.post(url.clone());
            let request = request.headers(head.headers).body(form);
            standardize(&url, fetch::whole(request, fetch::PATIENTLY).await?)
        })
    }
}

impl Client {
    /// Posts a form as this client, for the two requests that the `oauth2` crate cannot make.
    pub(super) async fn post(&self, url: Url, fields: &[(&str, &str)]) -> Result<Vec<u8>, Error> {
        let mut request = self.provider.guard.client(&url).await?.post(url.clone());
        let mut form: Vec<_> =
            fields.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        form.extend(self.assertion()?);
        match (self.identity.id.clone(), self.secret()) {
            (Some(id), Some((ClientAuth::ClientSecretBasic, secret))) => {
                let encoded = |text: &str| {
                    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()))
                };
                request = request.basic_auth(encoded(&id), Some(encoded(secret)));
            }
            (id, secret) => {
                form.extend(id.map(|id| ("client_id", id)));
                form.extend(secret.map(|(_, secret)| ("client_secret", secret.to_owned())));
            }
        }
        let response =
            fetch::whole(request.header(ACCEPT, JSON).form(&form), fetch::PATIENTLY).await?;
        let response = standardize(&url, response)?;
        if response.status() == StatusCode::OK {
            return Ok(response.into_body());
        }
        let problem: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let code = problem["error"].as_str().unwrap_or_default();
        Err(refusal(code, problem["error_description"].as_str()))
    }

    /// The form fields of RFC 7523, section 2.2.
    fn assertion(&self) -> Result<Vec<(&'static str, String)>, Error> {
        const TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        let assertion = match (&self.identity.assertion, &self.identity.key, &self.identity.id) {
            (Some(assertion), ..) => assertion.clone(),
            (None, Some(key), Some(id)) => key.sign(id, Some(&self.provider.metadata.issuer))?,
            _ => return Ok(Vec::new()),
        };
        Ok(vec![("client_assertion_type", TYPE.to_owned()), ("client_assertion", assertion)])
    }
}

/// Puts an answer into the form of RFC 6749. The `oauth2` crate would drop any other, and with it a
/// refresh token that exists nowhere else.
fn standardize(url: &Url, response: HttpResponse) -> Result<HttpResponse, Error> {
    let mut fields: Map<String, Value> =
        serde_json::from_slice(response.body()).unwrap_or_default();
    fields.retain(|_, value| !value.is_null() && *value != "");
    let status = match (response.status(), fields.get("error").and_then(Value::as_str)) {
        // GitHub reports errors with status 200.
        (status, Some(_)) if !status.is_server_error() => StatusCode::BAD_REQUEST,
        (status, None) if status.is_success() => StatusCode::OK,
        (status, _) => return Err(Error::new(format!("{} answered HTTP {status}", shown(url)))),
    };
    fields.entry("token_type").or_insert("bearer".into());
    if let Some(lifetime) = fields.remove("expires_in") {
        let seconds = lifetime.as_f64().or_else(|| lifetime.as_str()?.parse().ok());
        let seconds = seconds.filter(|&seconds| seconds >= 1.0);
        fields.extend(seconds.map(|seconds| ("expires_in".to_owned(), (seconds as u64).into())));
    }
    if fields.get("scope").is_some_and(|scope| !scope.is_string()) {
        fields.remove("scope");
    }
    let mut standard = HttpResponse::new(Value::Object(fields).to_string().into_bytes());
    *standard.status_mut() = status;
    standard.headers_mut().insert(CONTENT_TYPE, JSON);
    Ok(standard)
}

pub fn failure<T>(error: RequestTokenError<Error, StandardErrorResponse<T>>) -> Error
where
    T: ErrorResponseType + AsRef<str> + std::fmt::Display,
{
    match error {
        RequestTokenError::Request(error) => error,
        RequestTokenError::ServerResponse(problem) => {
            refusal(problem.error().as_ref(), problem.error_description().map(String::as_str))
        }
        // A parser's message may quote a token.
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => malformed(),
    }
}

pub fn malformed() -> Error {
    Error::new("the issuer's answer lacks a field that OAuth requires")
}

pub fn refusal(code: &str, description: Option<&str>) -> Error {
    let (kind, fix) = match code {
        // The second is GitHub's word for the first.
        "invalid_grant" | "bad_refresh_token" => (Kind::Disowned, ""),
        "invalid_client" | "unauthorized_client" => {
            (Kind::Disowned, ", so check the client's ID and secret")
        }
        "invalid_target" => {
            (Kind::Other, "; set oauth.resource to the value it wants, or to false")
        }
        "invalid_scope" => (Kind::Other, "; check oauth.scope"),
        _ => (Kind::Other, ""),
    };
    Error::of(kind, format!("the issuer answered {}{fix}", in_words(code, description)))
}

pub fn in_words(code: &str, description: Option<&str>) -> String {
    quote(&description.map_or(code.to_owned(), |description| format!("{code}: {description}")))
}
