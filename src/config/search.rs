//! Which files make up the configuration.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::error::Error;
use super::imported::SLIM;
use super::settings::Settings;
use super::source::{Program, Scope, Source};

pub(super) const PROJECT_FILE: &str = ".valetkey/mcp.json";
const LOCK_FILE: &str = "mcp.lock";

pub(super) struct Place {
    pub source: Source,
    /// The folder that the file's program would be working in.
    pub workspace: PathBuf,
}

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

/// A link that leads nowhere is there too, so that its rules do not vanish without a word.
pub(super) fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// A given file in `.vscode` or `.cursor` belongs to the folder above.
pub(super) fn workspace_of_given(folder: &Path, environment: &Environment) -> PathBuf {
    let is_editors = folder.ends_with(".vscode") || folder.ends_with(".cursor");
    folder.parent().filter(|_| is_editors).unwrap_or(&environment.current_folder).to_owned()
}

/// Every place that the search looks at, from the highest to the lowest.
pub(super) fn places(environment: &Environment) -> Vec<Place> {
    let (root, folders) = (environment.project_root(), environment.project_folders());
    let mut places = Vec::new();
    for program in [Program::Valetkey].into_iter().chain(Program::IMPORTED) {
        let users = user_files(program, environment);
        let place = |path: PathBuf, scope, workspace: &Path| Place {
            source: Source::file(path, program, scope),
            workspace: workspace.to_owned(),
        };
        for folder in &folders {
            let paths = project_files(program).iter().map(|name| folder.join(name));
            // In the home folder, a project's file and the user's are one.
            let paths = paths.filter(|path| !users.contains(path) && !is_superseded(path));
            places.extend(paths.map(|path| place(path, Scope::Project, folder)));
        }
        let paths = users.into_iter().filter(|path| !is_superseded(path));
        places.extend(paths.map(|path| place(path, Scope::User, root)));
    }
    places
}

fn project_files(program: Program) -> &'static [&'static str] {
    match program {
        Program::Valetkey => &[PROJECT_FILE],
        Program::Matcha => &[".matcha/config.toml"],
        Program::OpenCode => &[
            ".opencode/opencode.jsonc",
            ".opencode/opencode.json",
            "opencode.jsonc",
            "opencode.json",
            ".opencode/oh-my-opencode-slim.jsonc",
            ".opencode/oh-my-opencode-slim.json",
        ],
        Program::Claude => &[".claude/settings.local.json", ".claude/settings.json"],
        Program::Cursor => &[".cursor/mcp.json"],
        Program::Codex => &[".codex/config.toml"],
        Program::Gemini => &[".gemini/settings.json"],
        Program::VsCode => &[".vscode/mcp.json"],
        Program::McpJson => &[".mcp.json"],
    }
}

fn user_files(program: Program, environment: &Environment) -> Vec<PathBuf> {
    let within = |folder: Option<PathBuf>, names: &[&str]| -> Vec<PathBuf> {
        folder.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).collect()
    };
    let (home, config) = (environment.home(), environment.config_home());
    let moved_or =
        |variable, usual| environment.path(variable).or(Some(home.as_ref()?.join(usual)));
    let files = match program {
        Program::Valetkey => Vec::from_iter(user_file(environment)),
        Program::Matcha => within(home, &[".matcha/config.toml"]),
        Program::OpenCode => {
            let names = ["opencode.jsonc", "opencode.json", "config.json"];
            let slim = ["oh-my-opencode-slim.jsonc", "oh-my-opencode-slim.json"];
            let usual = config.map(|config| config.join("opencode"));
            let moved = environment.path("OPENCODE_CONFIG_DIR");
            [
                within(moved.clone(), &names[..2]),
                Vec::from_iter(environment.path("OPENCODE_CONFIG")),
                within(usual.clone(), &names),
                within(moved.or(usual), &slim),
            ]
            .concat()
        }
        Program::Claude => [
            within(moved_or("CLAUDE_CONFIG_DIR", ""), &[".claude.json"]),
            within(moved_or("CLAUDE_CONFIG_DIR", ".claude"), &["settings.json"]),
        ]
        .concat(),
        Program::Cursor => within(home, &[".cursor/mcp.json"]),
        Program::Codex => {
            let profile = environment.codex_profile.as_ref().map(|it| format!("{it}.config.toml"));
            let names: Vec<_> = profile.as_deref().into_iter().chain(["config.toml"]).collect();
            within(moved_or("CODEX_HOME", ".codex"), &names)
        }
        Program::Gemini => within(
            moved_or("GEMINI_CLI_HOME", ""),
            &[".gemini/settings.json", ".gemini/mcp-server-enablement.json"],
        ),
        Program::VsCode if cfg!(target_os = "macos") => {
            within(home, &["Library/Application Support/Code/User/mcp.json"])
        }
        Program::VsCode => within(config, &["Code/User/mcp.json"]),
        Program::McpJson => Vec::new(),
    };
    files.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

/// oh-my-opencode-slim reads its `.json` file only where there is no `.jsonc`.
fn is_superseded(path: &Path) -> bool {
    path.ends_with(format!("{SLIM}.json")) && path.with_extension("jsonc").exists()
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
    let projects = projects.filter(|path| path.is_file()).map(|path| beside(&path));
    // The user's own lock comes first, so that a project's cannot lift it.
    users.clone().filter(|path| is_there(path)).into_iter().chain(projects).chain(users).collect()
}
