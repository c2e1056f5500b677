//! Turning a server on or off, and removing it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use http::StatusCode;
use serde::Deserialize;

use super::audience::Audience;
use super::sign_in::Parting;
use super::{Api, Body, listing, overview};
use crate::admin::editor::Draft;
use crate::admin::error::{Error, Result};
use crate::config::edit::Vault;
use crate::credentials;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    enabled: bool,
}

pub async fn turn(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    audience: Audience,
    body: Body<Switch>,
) -> Result<StatusCode> {
    let Json(Switch { enabled }) = body?;
    listing(&api.sidecar.config(), &name)?;
    let change = api.editor.save(|draft| match enabled {
        true => turn_on(draft, &name, &audience),
        false => Ok(draft.document.disable(&name, audience.agent(), &draft.config()?)?),
    });
    change.await.map(|()| StatusCode::NO_CONTENT)
}

/// Also adds a suggested server. Fails if something that the page cannot change keeps it off.
pub fn turn_on(draft: &Draft, name: &str, audience: &Audience) -> Result<()> {
    draft.document.enable(name, audience.agent(), &draft.config()?)?;
    let after = draft.config()?;
    match overview::why_off(&after, after.listing(name)?, audience.viewer(&after, name)) {
        Some(reason) => Err(Error::conflict(format!("this page cannot turn {name} on: {reason}"))),
        None => Ok(()),
    }
}

pub async fn remove(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<Json<Parting>> {
    let config = api.sidecar.config();
    let listing = listing(&config, &name)?;
    let definition = api.editor.definition(listing).ok_or_else(|| {
        let file = &listing.source.label;
        Error::conflict(format!("{name}: it is in {file}; remove it there, or turn it off"))
    })?;
    api.editor.check_reloads()?;

    // Another file's entry for the same URL goes on using the sign-in.
    let all = listing.shadows.iter().chain([listing]).filter_map(|it| it.server.as_ref()?.remote());
    let urls = all.map(|remote| &remote.url);
    let is_last = |url| urls.clone().filter(|other| *other == url).count() == 1;
    let server =
        definition.server.as_ref().filter(|it| it.remote().is_some_and(|it| is_last(&it.url)));
    // Revoking may need the client secret, so it comes first.
    let parting = match server {
        Some(server) => credentials::sign_out(server, api.sidecar.store()).await?.into(),
        None => Parting::default(),
    };
    api.sign_ins.forget(&name);

    let change = api.editor.save(|draft| {
        draft.document.remove(&name);
        if listing.shadows.is_empty() {
            draft.document.forget_disabled(&name);
        }
        Ok(())
    });
    change.await?;
    api.editor.vault(&name).map(Vault::delete).transpose().map_err(Error::failed)?;
    Ok(Json(parting))
}
