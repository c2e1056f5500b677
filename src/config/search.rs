//! Which files make up the configuration.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::error::Error;
use super::settings::Settings;
use super::source::{Program, Scope, Source};

const PROJECT_FILE: &str = ".valetkey/mcp.json";
const LOCK_FILE: &str = "mcp.lock";

/// The files that `VALETKEY_CONFIG` names, from the lowest to the highest.
pub(super) fn given(settings: &Settings) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for path in &settings.config {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let unreadable =
            |error| Error::at(path.display(), format!("the folder cannot be read: {error}"));
        let entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let paths = entries.map_err(unreadable)?.into_iter().map(|entry| entry.path());
        let mut visible: Vec<_> = paths.filter(|path| is_configuration(path)).collect();
        visible.sort();
        files.extend(visible);
    }
    Ok(files)
}

fn is_configuration(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let has_ending = [".json", ".jsonc", ".toml"].iter().any(|ending| name.ends_with(ending));
    has_ending && !name.starts_with('.') && !path.is_dir()
}

/// Every place that the search looks at, from the highest to the lowest.
pub(super) fn places(environment: &Environment) -> Vec<Source> {
    let folders = environment.project_folders();
    let programs = [Program::Valetkey].into_iter();
    let mut places = Vec::new();
    for program in programs {
        let users = user_files(program, environment);
        let projects =
            folders.iter().flat_map(|it| project_files(program).iter().map(|name| it.join(name)));
        // In the home folder, a project's file and the user's are one.
        let projects = projects.filter(|path| !users.contains(path));
        places.extend(projects.map(|path| Source::file(path, program, Scope::Project)));
        places.extend(users.iter().map(|path| Source::file(path.clone(), program, Scope::User)));
    }
    places
}

fn project_files(_: Program) -> &'static [&'static str] {
    &[PROJECT_FILE]
}

fn user_files(_: Program, environment: &Environment) -> Vec<PathBuf> {
    Vec::from_iter(user_file(environment))
}

pub(super) fn user_file(environment: &Environment) -> Option<PathBuf> {
    Some(environment.config_home()?.join("valetkey/mcp.json"))
}

/// Where `mcp.lock` may be. The first place that has one counts, and a new one goes to the first.
pub(super) fn lock_places(settings: &Settings) -> Vec<PathBuf> {
    let beside = |path: &PathBuf| {
        if path.is_dir() { path.join(LOCK_FILE) } else { path.with_file_name(LOCK_FILE) }
    };
    if settings.config_given() {
        return settings.config.iter().map(beside).collect();
    }
    let environment = &settings.environment;
    let users = user_file(environment).as_ref().map(beside);
    let projects = environment.project_folders().into_iter().map(|it| it.join(PROJECT_FILE));
    let projects = projects.filter(|path| path.exists()).map(|path| beside(&path));
    // The user's own lock comes first, so that a project's cannot lift it.
    users.clone().filter(|path| path.exists()).into_iter().chain(projects).chain(users).collect()
}
