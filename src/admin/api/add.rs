//! Adding a remote server. Nothing that is typed can start a command or read a variable or a file.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::{HeaderName, HeaderValue, StatusCode};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::audience::Audience;
use super::{Api, Body, changes};
use crate::admin::error::{Error, Result};
use crate::config::edit::Vault;
use crate::config::{Listing, check_name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewServer {
    name: String,
    url: String,
    /// With these, even none, the server uses no OAuth.
    headers: Option<IndexMap<String, String>>,
    client_id: Option<String>,
    client_secret: Option<String>,
}

pub async fn add(
    State(api): State<Arc<Api>>,
    audience: Audience,
    body: Body<NewServer>,
) -> Result<StatusCode> {
    let Json(server) = body?;
    server.check()?;
    let name = &server.name;
    let mut vault = api.editor.vault(name);
    let mut entry = server.entry(vault.as_mut())?;
    if let Some(agent) = audience.agent() {
        entry["agents"] = json!([agent]);
    }

    let change = api.editor.save(|draft| {
        if draft.config()?.listing(name).is_ok_and(Listing::is_defined) {
            let message = format!("there already is a server `{name}`; choose another name");
            return Err(Error::conflict(message));
        }
        draft.document.add(name, entry)?;
        changes::turn_on(draft, name, &audience)?;
        vault.iter().try_for_each(|vault| vault.save().map(drop)).map_err(Error::failed)
    });
    change.await.map(|()| StatusCode::CREATED)
}

impl NewServer {
    fn check(&self) -> Result<()> {
        let invalid = |message: String| Err(Error::invalid(message));
        if let Err(cause) = check_name(&self.name) {
            return invalid(format!("the name {cause}"));
        }
        let headers = self.headers.iter().flatten();
        // It is not quoted, because it may be a key that was pasted in the wrong place.
        if headers.clone().any(|(name, _)| HeaderName::try_from(name).is_err()) {
            return invalid("a header needs a name, without spaces or a colon".into());
        }
        let values = headers.map(|(name, value)| (format!("the header {name}"), Some(value)));
        let client =
            [("the client ID", &self.client_id), ("the client secret", &self.client_secret)];
        for (field, value) in values.chain(client.map(|(field, it)| (field.into(), it.as_ref()))) {
            if value.is_some_and(|it| it.trim().is_empty() || HeaderValue::from_str(it).is_err()) {
                return invalid(format!("{field} needs a value of one line"));
            }
        }
        match (&self.headers, &self.client_id, &self.client_secret) {
            (_, None, Some(_)) => invalid("a client secret needs its client ID".into()),
            (Some(_), Some(_), _) => invalid("give either headers or a client ID".into()),
            _ => Ok(()),
        }
    }

    /// With a `vault`, the entry is for a file, which has templates and may end up in git.
    fn entry(&self, mut vault: Option<&mut Vault>) -> Result<Value> {
        let url = self.url_without_templates()?;
        let url = vault.as_mut().map_or(url.clone(), |vault| vault.hide_address(&url));
        let mut hide = |value: &str| vault.as_mut().map_or(value.to_owned(), |it| it.keep(value));

        let mut entry = json!({"type": "remote", "url": url});
        if let Some(headers) = &self.headers {
            entry["headers"] = headers.iter().map(|(name, value)| (name, hide(value))).collect();
            entry["oauth"] = false.into();
        }
        if let Some(id) = &self.client_id {
            // An ID is no secret, and would be redacted from the sign-in link if it were kept as one.
            let id = if id.contains(['{', '<']) { hide(id) } else { id.clone() };
            entry["oauth"] = json!({"clientId": id});
        }
        if let Some(secret) = &self.client_secret {
            entry["oauth"]["clientSecret"] = hide(secret).into();
        }
        Ok(entry)
    }

    /// Every template has a `{` or a `<`, and a parsed URL has its `<` encoded already.
    fn url_without_templates(&self) -> Result<String> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let fix = "the URL must be a whole HTTP address, such as https://mcp.example.com/mcp";
        Ok(url.ok_or_else(|| Error::invalid(fix))?.as_str().replace('{', "%7B"))
    }
}
