//! What a server says in `WWW-Authenticate` (RFC 6750, RFC 9728).

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use http_auth::{ChallengeParser, ChallengeRef};

#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scope: String,
    pub insufficient_scope: bool,
}

impl Challenge {
    /// The first `Bearer` challenge, or an empty one.
    pub fn find(headers: &HeaderMap) -> Self {
        (headers.get_all(WWW_AUTHENTICATE).iter())
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| ChallengeParser::new(value).map_while(Result::ok))
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
            .map(|challenge| Self {
                resource_metadata: parameter(&challenge, "resource_metadata"),
                scope: parameter(&challenge, "scope").unwrap_or_default(),
                insufficient_scope: parameter(&challenge, "error")
                    .is_some_and(|error| error == "insufficient_scope"),
            })
            .unwrap_or_default()
    }
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    let (_, value) = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(values: &[&str]) -> Challenge {
        let headers = values.iter().map(|value| (WWW_AUTHENTICATE, value.parse().unwrap()));
        Challenge::find(&headers.collect())
    }

    #[test]
    fn the_bearer_challenge_is_found_among_others() {
        let bearer =
            r#"bearer error=insufficient_scope, Scope="a b", resource_metadata="https://x/?a,b""#;
        let expected = Challenge {
            resource_metadata: Some("https://x/?a,b".into()),
            scope: "a b".into(),
            insufficient_scope: true,
        };
        assert_eq!(find(&[r#"Basic realm="scope=c""#, bearer]), expected);
        assert_eq!(find(&[&format!(r#"DPoP scope="c", {bearer}"#)]), expected);
    }

    #[test]
    fn a_malformed_challenge_says_nothing() {
        assert_eq!(find(&[r#"Bearer scope="open"#]), Challenge::default());
    }
}
