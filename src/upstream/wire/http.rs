//! HTTP requests to one server, with its credentials.

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use url::Url;

use crate::buffer::Pool;
use crate::credentials::{Access, Credentials};
use crate::mcp::{Message, headers, meta};
use crate::net;
use crate::rope::Rope;
use crate::telemetry::call::Trace;
use crate::upstream::fault::{Fault, excerpt};

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

const MOST_REDIRECTS: usize = 3;
const LARGEST_ERROR_BODY: usize = 64 * 1024;

pub struct Http {
    credentials: Credentials,
    pub replies: Arc<Pool>,
}

impl Http {
    pub fn new(credentials: Credentials, replies: Arc<Pool>) -> Self {
        Self { credentials, replies }
    }

    /// Sends what `build` makes, to the server's address or to `reference` within its origin, and
    /// returns a successful response. No connection and a 401 are each tried once more.
    pub async fn send(
        &self,
        method: Method,
        reference: Option<&str>,
        trace: &Trace,
        build: impl Fn(&mut HeaderMap) -> Rope,
    ) -> Result<Response<Incoming>, Fault> {
        let (mut may_reconnect, mut may_renew) = (true, true);
        let mut references: Vec<String> = reference.map(str::to_owned).into_iter().collect();
        loop {
            let access = self.credentials.current(trace).await?;
            let mut headers = HeaderMap::with_capacity(access.headers.len() + 8);
            headers
                .extend(access.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
            let mut request = Request::new(Full::new(build(&mut headers)));
            *request.headers_mut() = headers;
            *request.method_mut() = method.clone();
            *request.uri_mut() = address(&access, &references)?;

            let response = match net::send(request).await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => response,
                Err(error) if !error.never_sent() => {
                    return Err(Fault::Lost(format!("the connection broke ({error})")));
                }
                Err(_) if std::mem::take(&mut may_reconnect) => continue,
                Err(error) => {
                    let fix = "check its url and that it runs, with `valetkey doctor`";
                    return Err(Fault::Unreachable(format!(
                        "it cannot be reached: {error}; {fix}"
                    )));
                }
            };
            let (status, headers) = (response.status(), response.headers());
            if let Some(location) = headers.get(LOCATION).and_then(|value| value.to_str().ok())
                && matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
                && references.len() < MOST_REDIRECTS
            {
                references.push(location.to_owned());
                continue;
            }
            if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                if status == StatusCode::FORBIDDEN || std::mem::take(&mut may_renew) {
                    Box::pin(self.credentials.rejected(&access, status, headers, trace)).await?;
                    continue;
                }
                return Err(self.credentials.refusal(&access).into());
            }
            return Err(Box::pin(rejection(response)).await);
        }
    }

    /// GETs the server's event stream, with the headers that `add` puts in.
    pub async fn get_events(
        &self,
        trace: &Trace,
        add: impl Fn(&mut HeaderMap),
    ) -> Result<Incoming, Fault> {
        let build = |headers: &mut HeaderMap| {
            add(headers);
            headers.insert(ACCEPT, EVENT_STREAM);
            Rope::default()
        };
        let response = self.send(Method::GET, None, trace, build).await?;
        if !is_event_stream(&response) {
            return Err(Fault::Unreadable("it is not an event stream".into()));
        }
        Ok(response.into_body())
    }

    /// Fails if `reference` leads away from the server's origin.
    pub async fn check_reference(&self, reference: &str) -> Result<(), Fault> {
        let access = self.credentials.current(&Trace::default()).await?;
        address(&access, &[reference.to_owned()]).map(drop)
    }
}

pub fn is_event_stream(response: &Response<Incoming>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    kind.get(..EVENT_STREAM.len())
        .is_some_and(|kind| kind.eq_ignore_ascii_case(EVENT_STREAM.as_bytes()))
}

/// Makes `message` the body, and repeats its trace context in the headers.
pub fn json_body(message: &Message, headers: &mut HeaderMap) -> Rope {
    headers.insert(CONTENT_TYPE, JSON);
    for (name, key) in
        [(headers::TRACEPARENT, meta::TRACEPARENT), (headers::TRACESTATE, meta::TRACESTATE)]
    {
        let value = message.meta_value(key).and_then(|value| value.as_str());
        let value = value.filter(|value| value.len() <= 1024);
        headers.extend(value.and_then(|value| Some((name, value.parse().ok()?))));
    }
    message.encode()
}

fn address(access: &Access, references: &[String]) -> Result<Uri, Fault> {
    if references.is_empty() {
        return Ok(access.uri.clone());
    }
    let stays = |url: &Url| url.origin() == access.url.origin();
    let follow = |url: Url, reference: &String| url.join(reference).ok().filter(stays);
    let url = references.iter().try_fold(access.url.clone(), follow);
    url.and_then(|url| url.as_str().parse().ok()).ok_or_else(|| {
        let refusal = "it redirects to another origin, where its credentials must not go";
        Fault::Unreachable(format!("{refusal}; if that address is right, make it the server's url"))
    })
}

async fn rejection(response: Response<Incoming>) -> Fault {
    let status = response.status();
    let pool = Pool::new(LARGEST_ERROR_BODY, LARGEST_ERROR_BODY);
    let body = pool.read(&mut response.into_body()).await.unwrap_or_default();
    let answer = Message::parse(body.clone()).ok().filter(|answer| answer.error().is_some());
    let reason = answer.as_ref().and_then(|answer| answer.error()?.get_str("message"));
    let detail = match excerpt(reason.as_ref().map_or(&body, |reason| reason.as_bytes())) {
        _ if status.is_redirection() => ", a redirect that is not followed; check its url".into(),
        text if text.is_empty() || text.starts_with('<') => String::new(),
        text => format!(": {text}"),
    };
    Fault::Rejected { status, detail, answer }
}
