//! Telling credentials from ordinary values, by their names and their looks.

use base64::prelude::{BASE64_STANDARD, Engine};
use heck::ToSnakeCase;
use percent_encoding::percent_decode_str;
use url::Url;

/// These mark a credential only as words of their own: `key` but not `keyboard`.
const WORDS: [&str; 14] = [
    "assertion",
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "cookie",
    "creds",
    "dsn",
    "jwt",
    "key",
    "pass",
    "pat",
    "sig",
    "signature",
];
/// These also end longer words, as in `PGPASSWORD`.
const ENDINGS: [&str; 11] = [
    "accesskey",
    "apikey",
    "authkey",
    "credential",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];
/// A name that ends in one of these says where a credential is, or of what kind.
const ABOUT_A_CREDENTIAL: [&str; 7] = ["dir", "file", "method", "mode", "path", "sock", "type"];

/// Whether a header, parameter or variable of this name holds a credential.
pub fn marks_credential(name: &str) -> bool {
    let name = name.to_snake_case();
    let marks = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|it| word.ends_with(it));
    let mut words = name.split('_').map(|word| word.trim_end_matches(|it: char| it.is_numeric()));
    !words.clone().next_back().is_some_and(|last| ABOUT_A_CREDENTIAL.contains(&last))
        && (name.ends_with("_pwd")
            || words.any(|word| marks(word) || word.strip_suffix('s').is_some_and(marks)))
}

/// Whether `value` reads like the output of a random generator, and not like a path or an address.
pub fn looks_generated(value: &str) -> bool {
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_host = value.rsplit_once('.').is_some_and(|(_, last)| {
        let domain = last.split([':', '/']).next().unwrap_or(last);
        (2..=12).contains(&domain.len()) && domain.bytes().all(|byte| byte.is_ascii_lowercase())
    });
    value.len() >= 20
        && value.contains(|it: char| it.is_ascii_alphabetic())
        && value.contains(|it: char| it.is_ascii_digit())
        && !(is_path || is_host || value.contains("://") || value.contains(char::is_whitespace))
}

/// The name under which a command takes the argument after `previous`: `token` for `--token`.
pub fn label_of_argument(previous: &str) -> &str {
    previous.strip_prefix("--").filter(|flag| !flag.contains('=')).unwrap_or_default()
}

/// The credentials in a `value` that goes under the name `label`, in each form that a server might
/// echo. The value may itself hold a name, as `--token=x`, `Authorization: x` and a URL do.
pub fn credentials_in(label: &str, value: &str) -> Vec<String> {
    let mut found = Vec::new();
    let inner = split_named(value);
    let innermost = inner.and_then(|(_, value)| split_named(value));
    for (name, value) in [Some((label, value.trim())), inner, innermost].into_iter().flatten() {
        if marks_credential(name) {
            found.extend(forms_of(name, value));
        }
        found.extend(credentials_in_url(value));
    }
    found.extend(credentials_in_connection_string(value));
    found.retain(|credential| !credential.is_empty());
    found
}

/// The credentials in a server's own URL. Some services put the key in its path, or under a name
/// that says nothing. Identifiers are spared: nearly all are shorter, or in one letter case.
pub fn credentials_in_address(address: &str) -> Vec<String> {
    let is_key = |part: &&str| {
        part.split(|it: char| !it.is_ascii_alphanumeric()).any(|run| {
            looks_generated(run)
                && run.contains(char::is_uppercase)
                && run.contains(char::is_lowercase)
        })
    };
    let after_host = address.splitn(4, '/').nth(3).unwrap_or_default();
    let keys = after_host.split(['/', '?', '&', '=', '#']).filter(is_key).map(str::to_owned);
    keys.chain(credentials_in("", address)).collect()
}

fn split_named(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.split_once(['=', ':'])?;
    let is_name = name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '-' | '_'));
    (is_name && !value.starts_with("//")).then(|| (name, value.trim()))
}

/// A credential, and the ones inside it.
pub(super) fn forms_of(name: &str, credential: &str) -> Vec<String> {
    let mut forms = vec![credential.to_owned()];
    if name.eq_ignore_ascii_case("cookie") {
        let cookies = credential.split(';').filter_map(|cookie| cookie.split_once('='));
        forms.extend(cookies.map(|(_, value)| value.to_owned()));
    } else if let [scheme, token] = credential.split_whitespace().collect::<Vec<_>>()[..] {
        forms.push(token.to_owned());
        if scheme.eq_ignore_ascii_case("basic") {
            forms.extend(inside_basic(token).into_iter().flatten());
        }
    }
    forms
}

/// Some services take a key as the user name, with no password.
fn inside_basic(token: &str) -> Option<[String; 2]> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    let credential = if password.is_empty() { user } else { password }.to_owned();
    Some([credential, pair])
}

fn credentials_in_url(text: &str) -> Vec<String> {
    let url = text.contains("://").then(|| Url::parse(text.trim_start_matches("jdbc:")).ok());
    let Some(url) = url.flatten() else { return Vec::new() };
    let password = url.password().or(Some(url.username()).filter(|user| looks_generated(user)));
    let parameters = url.query().unwrap_or_default().split('&').filter_map(|it| it.split_once('='));
    let values = parameters.filter(|(name, _)| marks_credential(name)).map(|(_, value)| value);
    let decoded = |value| percent_decode_str(value).decode_utf8_lossy().into_owned();
    values.chain(password).flat_map(|value| [value.to_owned(), decoded(value)]).collect()
}

/// `Server=db;Password=x` and `host=db password=x`.
fn credentials_in_connection_string(text: &str) -> impl Iterator<Item = String> {
    let pairs = text.split([';', ' ']).filter_map(|pair| pair.split_once('='));
    let is_password = |name: &str| ["password", "pwd"].contains(&&*name.to_ascii_lowercase());
    pairs.filter(move |(name, _)| is_password(name)).map(|(_, value)| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_mark_credentials_by_their_words() {
        let marking = "Authorization X-Api-Key CONTEXT7_API_KEY apiKey PGPASSWORD GITHUB_PAT \
            clientSecret MYSQL_PWD access_token --token DB_PASS X-Auth KEY2 CREDENTIALS APIKEY";
        for name in marking.split_whitespace() {
            assert!(marks_credential(name), "{name}");
        }
        let plain =
            "AWS_REGION PWD PATH GIT_AUTHOR_NAME KEYBOARD TOKEN_FILE SSH_AUTH_SOCK clientId";
        for name in plain.split_whitespace() {
            assert!(!marks_credential(name), "{name}");
        }
    }

    #[test]
    fn paths_addresses_and_prose_do_not_look_generated() {
        assert!(looks_generated("wJalr/XUtnFEMI7K7MDENG+bPx"));
        assert!(looks_generated("eyJhbGciOiJIUzI1.eyJzdWIiOiIx.SflKxwRJSMeKKF2QT4"));
        for value in [
            "eu-west-1",
            "/home/runner/work/project2/notes",
            "https://api2.example.com/v1/things",
            "db-17.eu-west-1.example.com:5432",
            "the 2 of us wrote this sentence",
            "onlylettersinthisverylongword",
        ] {
            assert!(!looks_generated(value), "{value}");
        }
    }

    #[test]
    fn a_key_in_a_servers_address_is_told_from_an_identifier() {
        let key = "Zk3j9Xq81LmN0pQr7StUv2Wx-a_b";
        for rest in [format!("s/{key}/mcp"), format!("mcp?k={key}&team=a")] {
            assert_eq!(credentials_in_address(&format!("https://example.com/{rest}")), [key]);
        }
        let plain =
            "https://example.com/0b9e3f1c-52aa-4c1d-9d0e-7f6a5b4c3d2e/Web-App-2024-Docs-Server/mcp";
        assert_eq!(credentials_in_address(plain), [""; 0]);
    }

    #[test]
    fn the_credential_is_found_inside_the_value_that_carries_it() {
        for (label, value) in [
            ("Authorization", "Bearer s3cr3t/value"),
            ("Authorization", "Basic YWxpY2U6czNjcjN0L3ZhbHVl"),
            ("Cookie", "theme=dark; session=s3cr3t/value"),
            ("DATABASE", "postgres://app:s3cr3t%2Fvalue@db/app"),
            ("DATABASE", "Server=db;Password=s3cr3t/value;"),
            ("", "https://example.com/mcp?team=a&api_key=s3cr3t/value"),
            ("", "--token=s3cr3t/value"),
            ("", "--header=Authorization: Bearer s3cr3t/value"),
            ("header", "X-Api-Key: s3cr3t/value"),
        ] {
            let found = credentials_in(label, value);
            assert!(found.iter().any(|it| it == "s3cr3t/value"), "{value}: {found:?}");
        }
        assert_eq!(credentials_in("X-Team", "https://example.com/token?team=platform"), [""; 0]);
    }
}
