//! Changes to the configuration, made with the command line's own library and in force at once.

use std::path::PathBuf;
use std::sync::Arc;

use super::error::{Error, Result};
use crate::app::Sidecar;
use crate::config::edit::{Document, Edit, Vault};
use crate::config::{self, Config, Listing, Scope, Settings};

/// Where the page's changes go.
pub enum Target {
    /// The user's own `mcp.json`.
    File(PathBuf),
    /// The page's document, which can add servers and can only narrow the mounted ones.
    Store,
}

pub struct Editor {
    pub sidecar: Arc<Sidecar>,
    pub target: Target,
}

/// The target's text, with changes that do not count yet.
pub struct Draft<'a> {
    pub document: &'a Document,
    settings: &'a Settings,
    target: &'a Target,
}

impl Editor {
    /// Shows `look` a draft, and throws the draft away.
    pub fn preview<T>(&self, look: impl FnOnce(&Draft) -> Result<T>) -> Result<T> {
        let settings = self.sidecar.current_settings();
        match &self.target {
            Target::File(path) => {
                look(&self.draft(&Edit::open(&settings, path)?.document, &settings))
            }
            Target::Store => {
                let text = settings.page_document.as_deref().unwrap_or_default();
                look(&self.draft(&Document::parse(text)?, &settings))
            }
        }
    }

    /// Saves what `change` makes of a draft, provided that it loads.
    pub async fn save(&self, change: impl FnOnce(&Draft) -> Result<()>) -> Result<()> {
        self.check_reloads()?;
        let settings = self.sidecar.current_settings();
        let apply = |document: &Document| {
            let draft = self.draft(document, &settings);
            change(&draft).and_then(|()| draft.config()).map(|_| document.text())
        };
        let reloaded = match &self.target {
            Target::File(path) => {
                Edit::open(&settings, path).map_err(Error::from).and_then(|edit| {
                    apply(&edit.document)?;
                    edit.save().map_err(Error::failed)
                })?;
                self.sidecar.reload().await
            }
            Target::Store => {
                let edit = |old: Option<String>| apply(&Document::parse(&old.unwrap_or_default())?);
                self.sidecar.store().edit_page_document(edit).await?;
                self.sidecar.take_up_page_document().await
            }
        };
        reloaded.map_err(|why| Error::failed(format!("saved, but not yet in force: {why}")))
    }

    pub fn check_reloads(&self) -> Result<()> {
        let frozen = "VALETKEY_RELOAD is false, so the configuration cannot change; unset it";
        self.sidecar.settings().reload.then_some(()).ok_or_else(|| Error::conflict(frozen))
    }

    /// The target's own definition of a server, which is the only one that the page can remove.
    pub fn definition<'a>(&self, listing: &'a Listing) -> Option<&'a Listing> {
        match &self.target {
            Target::File(path) => Some(listing).filter(|it| it.source.path.as_ref() == Some(path)),
            // One that a mounted file has since replaced could otherwise never be removed.
            Target::Store => {
                listing.shadows.iter().chain([listing]).find(|it| it.source.scope == Scope::Page)
            }
        }
    }

    /// The owner-only files for a server's typed values. The store's document holds its own.
    pub fn vault(&self, server: &str) -> Option<Vault> {
        let Target::File(path) = &self.target else { return None };
        Some(Vault::new(self.sidecar.settings(), path, server))
    }

    fn draft<'a>(&'a self, document: &'a Document, settings: &'a Settings) -> Draft<'a> {
        Draft { document, settings, target: &self.target }
    }
}

impl Draft<'_> {
    /// The configuration as it would be with the changes so far.
    pub fn config(&self) -> Result<Config> {
        let text = self.document.text();
        Ok(match self.target {
            Target::File(path) => config::load_with(self.settings, path, &text),
            Target::Store => {
                config::load(&Settings { page_document: Some(text), ..self.settings.clone() })
            }
        }?)
    }
}
