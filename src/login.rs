//! Reads a key from the value of an `Authorization` or `Proxy-Authorization` header.

use base64::prelude::{BASE64_STANDARD, Engine};

/// What follows `scheme` in `value`, if that is its scheme.
pub fn after<'a>(scheme: &str, value: &'a str) -> Option<&'a str> {
    let (own, rest) = value.split_at_checked(scheme.len())?;
    let is_whole_word = rest.is_empty() || rest.starts_with(' ');
    (is_whole_word && own.eq_ignore_ascii_case(scheme)).then(|| rest.trim_ascii())
}

/// The key in a `Basic` login.
pub fn basic_key(value: &str) -> Option<String> {
    decode_basic(after("Basic", value)?).map(|[key, _]| key)
}

/// The password in a `Basic` token, and the whole `USER:PASSWORD`. `https://KEY@host` has no password, so
/// there the user counts.
pub fn decode_basic(token: &str) -> Option<[String; 2]> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    Some([if password.is_empty() { user } else { password }.to_owned(), pair])
}
