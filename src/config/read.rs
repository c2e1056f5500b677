//! Reads every file and variable into its layer.

use std::path::{Path, PathBuf};

use super::document::Document;
use super::error::Error;
use super::flags::parse_switch;
use super::imported::{self, Context, SLIM};
use super::layer::{Definition, Layer};
use super::search::{self, Place};
use super::server::Transport;
use super::settings::Settings;
use super::source::{Program, Scope, Source};
use super::trust::{Trust, Untrusted};
use super::{Config, merge, native, page, variables};
use crate::template::{Template, read_text};

pub(super) struct Reader<'a> {
    settings: &'a Settings,
    /// A file to read as though it held this text.
    draft: Option<(&'a Path, &'a str)>,
    /// Found files that should have counted, and could not be read.
    broken: Vec<(Program, Error)>,
    untrusted: Vec<Untrusted>,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(settings: &'a Settings, draft: Option<(&'a Path, &'a str)>) -> Self {
        let warnings = settings.unknown_variables();
        Self { settings, draft, broken: Vec::new(), untrusted: Vec::new(), warnings }
    }

    pub fn config(mut self) -> Result<Config, Error> {
        let settings = self.settings;
        let mut layers = if settings.config_given() { self.given()? } else { self.found()? };
        layers.extend(settings.tools.as_deref().map(variables::tools).transpose()?);
        layers.extend(settings.page_document.as_deref().map(page::read).transpose()?);
        let mut config = merge::merge(&layers)?;

        for (program, error) in self.broken {
            let in_use = config.inventory.iter().filter(|it| config.servers.contains_key(&it.name));
            let mut reached =
                in_use.filter(|it| it.is_defined() && program.limits(it.source.program));
            if let Some(listing) = reached.next().filter(|_| program.has_shared_limits()) {
                let (name, switch) = (&listing.name, program.switch());
                return Err(Error::new(format!(
                    "{error}. That file could limit {name}, so repair it or set {switch}=false"
                )));
            }
            self.warnings.push(skipped(&error));
        }
        config.warnings.splice(..0, self.warnings);
        Ok(Config { untrusted: self.untrusted, ..config })
    }

    fn given(&self) -> Result<Vec<Layer>, Error> {
        let environment = &self.settings.environment;
        let mut texts = Vec::new();
        for path in search::given(self.settings)? {
            let text = self.text(&path)?;
            // A failed copy or export leaves an empty file, where there should have been rules.
            if text.trim().is_empty() {
                return Err(Error::at(
                    path.display(),
                    "the file is empty; if you mean that, write {}",
                ));
            }
            texts.push((text, Source::file(path, Program::Valetkey, Scope::Given)));
        }
        let inline = Source::text("VALETKEY_CONFIG_JSON", Scope::Given);
        texts.extend(self.settings.config_json.clone().map(|text| (text, inline)));

        let mut layers = Vec::new();
        for (text, source) in texts {
            let document = self.document(&source, &text)?;
            let program = imported::recognise(&document, source.path.as_deref());
            let workspace = search::workspace_of_given(&document.folder, environment);
            let place = Place { source: Source { program, ..source }, workspace };
            layers.push(self.layer(&document, place)?);
        }
        layers.extend(variables::servers(environment)?);
        Ok(layers)
    }

    fn found(&mut self) -> Result<Vec<Layer>, Error> {
        let trust = Trust::read(self.settings);
        let mut layers = Vec::new();
        for place in search::places(&self.settings.environment) {
            let path = place.source.path.clone().unwrap_or_default();
            if (is_readable(&path) || self.is_draft(&path))
                && self.is_searched(place.source.program, &layers)?
            {
                layers.extend(self.found_file(path, place, &trust)?);
            }
        }
        layers.reverse();
        Ok(layers)
    }

    fn found_file(
        &mut self,
        path: PathBuf,
        place: Place,
        trust: &Trust,
    ) -> Result<Option<Layer>, Error> {
        let Source { program, scope, .. } = place.source;
        let text = self.text(&path);
        let trusted = scope != Scope::Project
            || self.is_draft(&path)
            || text.as_ref().is_ok_and(|text| trust.covers(&path, text));
        let read =
            |text: String| Ok((self.layer(&self.document(&place.source, &text)?, place)?, text));
        match text.and_then(read) {
            Ok((layer, _)) if trusted || layer.only_takes_away() => return Ok(Some(layer)),
            Ok((layer, text)) => {
                let fix = "read it, then run `valetkey trust`";
                self.warnings.push(format!("{} is not trusted; {fix}", path.display()));
                self.untrusted.push(Untrusted::new(path, &text));
                return Ok(Some(Layer { trusted: false, ..layer }));
            }
            Err(error) if !trusted => self.warnings.push(skipped(&error)),
            Err(error) if program == Program::Valetkey => return Err(error),
            Err(error) => self.broken.push((program, error)),
        }
        Ok(None)
    }

    /// valetkey's switches come before Matcha's, and for each the variable before the files.
    fn is_searched(&self, program: Program, higher: &[Layer]) -> Result<bool, Error> {
        let variable = |name: String| {
            let value = self.settings.environment.get(&name).map(parse_switch);
            value.transpose().map_err(|cause| Error::at(name, cause))
        };
        let files = |owner| {
            let own = higher.iter().filter(|layer| layer.trusted && layer.source.program == owner);
            own.filter_map(|layer| layer.compat.get(&program).copied()).next()
        };
        let matchas = format!("MATCHA_{}_MCPS_ENABLED", program.to_string().to_uppercase());
        let matchas = Program::MATCHA_IMPORTS.contains(&program).then(|| variable(matchas));
        let switches = [
            variable(program.switch())?,
            files(Program::Valetkey),
            matchas.transpose()?.flatten(),
            files(Program::Matcha),
        ];
        Ok(program == Program::Valetkey || switches.into_iter().flatten().next().unwrap_or(true))
    }

    fn layer(&self, document: &Document, place: Place) -> Result<Layer, Error> {
        let Place { source, workspace } = place;
        let is_projects = source.scope == Scope::Project;
        let mut layer = if source.program == Program::Valetkey {
            native::read(document, source)?
        } else {
            let slim_base = (is_projects && source.label.contains(SLIM)).then(|| self.users_slim());
            let (environment, slim_base) = (&self.settings.environment, slim_base.flatten());
            let context = Context { environment, workspace: &workspace, slim_base };
            imported::read(document, source, &context)?
        };
        // A project's commands start in the project, whichever of its folders valetkey started in.
        for entry in layer.entries.iter_mut().filter(|_| is_projects) {
            if let Definition::Server(server) = &mut entry.definition
                && let Transport::Local(local) = &mut server.transport
            {
                local.folder.clone_from(&workspace);
                local.cwd.get_or_insert_with(|| Template::literal(""));
            }
        }
        Ok(layer)
    }

    fn users_slim(&self) -> Option<Document> {
        let sources = search::places(&self.settings.environment).into_iter().map(|it| it.source);
        let mut users = sources.filter(|it| it.scope == Scope::User && it.label.contains(SLIM));
        users
            .find_map(|source| self.document(&source, &self.text(source.path.as_ref()?).ok()?).ok())
    }

    fn document(&self, source: &Source, text: &str) -> Result<Document, Error> {
        let current = &self.settings.environment.current_folder;
        let folder = source.path.as_ref().and_then(|path| path.parent()).unwrap_or(current);
        Document::parse(&source.label, text, &current.join(folder))
    }

    fn is_draft(&self, path: &Path) -> bool {
        self.draft.is_some_and(|(draft, _)| draft == path)
    }

    fn text(&self, path: &Path) -> Result<String, Error> {
        match self.draft {
            Some((draft, text)) if draft == path => Ok(text.to_owned()),
            _ => text(path),
        }
    }
}

fn skipped(error: &Error) -> String {
    format!("{error}. That file is skipped")
}

/// A repository could hold a link to a pipe or a device, on which reading would never end.
fn is_readable(path: &Path) -> bool {
    path.metadata().map_or_else(|_| search::is_there(path), |file| file.is_file())
}

pub(super) fn text(path: &Path) -> Result<String, Error> {
    read_text(path).map_err(|cause| Error::new(format!("{} {cause}", path.display())))
}
