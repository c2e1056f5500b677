//! Which headers pass between an agent and an API.

use http::header::{ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memchr2;

use super::keys::KEY_HEADERS;
use crate::secret::Redactor;

/// With these, a server would act on another method or path than the rules have seen.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// The first of `headers` that overrides the method or the path. CGI reads `_` as `-`.
pub fn find_override(headers: &HeaderMap) -> Option<&HeaderName> {
    headers.keys().find(|name| {
        let spelled = name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
        OVERRIDES.iter().any(|own| own.len() == spelled.len() && own.bytes().eq(spelled.clone()))
    })
}

/// The media type in `Content-Type`, and its parameters.
pub fn media_type(headers: &HeaderMap) -> (&str, &str) {
    let value = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let (kind, rest) = value.split_at(memchr2(b';', b',', value.as_bytes()).unwrap_or(value.len()));
    (kind.trim_ascii(), rest.get(1..).unwrap_or_default().trim_ascii())
}

/// The agent's headers without its credentials, and with the API's `own` in place of any of their names.
pub fn for_server(agents: &HeaderMap, own: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(agents.len() + own.len() + 2);
    for (name, value) in agents.iter().filter(|(name, _)| !is_hop_by_hop(name, agents)) {
        let is_dropped = match name.as_str() {
            "host" | "cookie" | "expect" | "forwarded" => true,
            // A secret that is fetched in pieces would not be found.
            "range" | "if-range" | "request-range" | "x-ms-range" => true,
            "content-length" => agents.contains_key(TRANSFER_ENCODING),
            other => other.starts_with("x-forwarded-") || KEY_HEADERS.contains(name),
        };
        if !is_dropped {
            headers.append(name, value.clone());
        }
    }
    // A reply must be unpacked to be redacted, so compression would only cost time.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    own.iter().for_each(|(name, value)| _ = headers.insert(name, value.clone()));
    headers
}

/// Takes cookies, challenges and secrets out of a server's `headers`. Returns the number of secrets.
pub fn prepare_for_agent(headers: &mut HeaderMap, redactor: &Redactor) -> usize {
    let is_dropped = |name: &&HeaderName| {
        is_hop_by_hop(name, headers)
            || matches!(
                name.as_str(),
                "set-cookie" | "set-cookie2" | "www-authenticate" | "alt-svc" | "accept-ranges"
            )
    };
    let dropped: Vec<_> = headers.keys().filter(is_dropped).cloned().collect();
    dropped.iter().for_each(|name| _ = headers.remove(name));
    let mut count = 0;
    for (_, value) in headers.iter_mut().filter(|(name, _)| *name != CONTENT_LENGTH) {
        if let Some((clean, found)) = redactor.redact_bytes(value.as_bytes()) {
            *value = clean.try_into().unwrap_or(HeaderValue::from_static(""));
            count += found;
        }
    }
    count
}

/// Whether a header concerns only one connection (RFC 9110, section 7.6.1).
fn is_hop_by_hop(name: &HeaderName, headers: &HeaderMap) -> bool {
    let name = name.as_str();
    let mut listed = headers
        .get_all(CONNECTION)
        .into_iter()
        .flat_map(|it| it.as_bytes().split(|byte| *byte == b','));
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
        || name.starts_with("proxy-")
        // A rule may have read the body by its type, so the server must get that too.
        || (!name.starts_with("content-") && listed.any(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_bytes())))
}
