//! Reads every file and variable into its layer.

use std::path::Path;

use super::document::Document;
use super::error::Error;
use super::layer::Layer;
use super::settings::Settings;
use super::source::{Program, Scope, Source};
use super::trust::Trust;
use super::{native, page, search, variables};
use crate::template::read_text;

pub(super) struct Reader<'a> {
    pub settings: &'a Settings,
    /// A file to read as though it held this text.
    pub draft: Option<(&'a Path, &'a str)>,
    pub warnings: Vec<String>,
}

impl Reader<'_> {
    /// From the lowest layer to the highest.
    pub fn layers(&mut self) -> Result<Vec<Layer>, Error> {
        let settings = self.settings;
        let mut layers = if settings.config_given() { self.given()? } else { self.found()? };
        layers.extend(settings.tools.as_deref().map(variables::tools).transpose()?);
        layers.extend(settings.page_document.as_deref().map(page::read).transpose()?);
        Ok(layers)
    }

    fn given(&self) -> Result<Vec<Layer>, Error> {
        let environment = &self.settings.environment;
        let mut layers = Vec::new();
        for path in search::given(self.settings)? {
            let text = self.text(&path)?;
            layers.push(self.parse(Source::file(path, Program::Valetkey, Scope::Given), &text)?);
        }
        if let Some(text) = &self.settings.config_json {
            layers.push(self.parse(Source::text("VALETKEY_CONFIG_JSON", Scope::Given), text)?);
        }
        layers.extend(variables::servers(environment)?);
        Ok(layers)
    }

    fn found(&mut self) -> Result<Vec<Layer>, Error> {
        let trust = Trust::read(self.settings);
        let mut layers = Vec::new();
        for source in search::places(&self.settings.environment) {
            let Some(path) = source.path.clone().filter(|it| it.exists()) else { continue };
            let text = self.text(&path)?;
            let trusted = source.scope != Scope::Project || trust.covers(&path, &text);
            layers.push(Layer { trusted, ..self.parse(source, &text)? });
        }
        layers.reverse();
        Ok(layers)
    }

    fn parse(&self, source: Source, text: &str) -> Result<Layer, Error> {
        let current = &self.settings.environment.current_folder;
        let folder = source.path.as_ref().and_then(|path| path.parent()).unwrap_or(current);
        native::read(&Document::parse(&source.label, text, &current.join(folder))?, source)
    }

    fn text(&self, path: &Path) -> Result<String, Error> {
        match self.draft {
            Some((draft, text)) if draft == path => Ok(text.to_owned()),
            _ => read_text(path).map_err(|cause| Error::new(format!("{} {cause}", path.display()))),
        }
    }
}
