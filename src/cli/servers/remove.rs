//! `valetkey remove`.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};

use super::{Scope, load_and_warn, settings_for_editing};
use crate::cli::output;
use crate::config::edit::{self, Edit, Vault};
use crate::config::{Config, Listing, Remote, Server, Settings, State, Transport};
use crate::credentials::{self, SignOut, Store};

#[derive(clap::Args)]
pub struct Arguments {
    /// The server's name
    name: String,
    /// The file to remove it from, where both have it
    #[arg(short, long)]
    scope: Option<Scope>,
}

pub async fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let name = &arguments.name;
    let settings = settings_for_editing()?;
    let config = load_and_warn(&settings)?;
    let named = config.inventory.iter().filter(|listing| listing.name == *name);
    let definitions: Vec<_> = named.flat_map(|it| [it].into_iter().chain(&it.shadows)).collect();
    let path = choose_file(arguments, &settings, &config, &definitions)?;
    let (removed, mut others): (Vec<_>, Vec<_>) =
        definitions.into_iter().partition(|listing| is_in(listing, &path));
    others.retain(|listing| listing.is_defined());

    // Revoking may need the client secret, so it comes before the files are deleted.
    if let Some(server) = removed.first().and_then(|it| server_to_sign_out(it, &others)) {
        sign_out(&server, &settings).await;
    }
    let edit = Edit::open(&settings, &path)?;
    edit.document.remove(name);
    if others.is_empty() {
        edit.document.forget_disabled(name);
    }
    Vault::new(&settings, &path, name).delete()?;
    edit.save()?;

    output::print(format_args!("Removed {name} from {}", path.display()))?;
    if let Some(other) = others.first() {
        output::say(format_args!("{} also defines {name}.", other.source.label));
    }
    Ok(())
}

fn is_in(listing: &Listing, path: &Path) -> bool {
    listing.source.path.as_deref() == Some(path)
}

fn choose_file(
    Arguments { name, scope }: &Arguments,
    settings: &Settings,
    config: &Config,
    definitions: &[&Listing],
) -> anyhow::Result<PathBuf> {
    let has_it = |path: &PathBuf| definitions.iter().any(|listing| is_in(listing, path));
    let user = Some(edit::user_file(settings)?).filter(has_it);
    let project = edit::project_files(settings).into_iter().find(has_it);
    match (scope, user, project) {
        (None, Some(_), Some(_)) => {
            bail!(
                "{name} is in your file and in the project's; add --scope user or --scope project"
            )
        }
        (None | Some(Scope::User), Some(path), _)
        | (None | Some(Scope::Project), _, Some(path)) => Ok(path),
        (_, Some(path), _) | (_, _, Some(path)) => {
            bail!("{name} is not in that scope, but in {}; leave out --scope", path.display())
        }
        (_, None, None) => Err(match config.listing(name)? {
            Listing { state: State::Suggested, .. } => anyhow!("{name} was never added"),
            Listing { source, .. } => anyhow!(
                "{name} is in {}, which valetkey does not change; remove it there, or run \
                 `valetkey disable {name}`",
                source.label
            ),
        }),
    }
}

/// `None` where another file's entry for the same server goes on using the sign-in.
fn server_to_sign_out(removed: &Listing, others: &[&Listing]) -> Option<Server> {
    let server = removed.server.as_deref()?;
    let url = &server.remote()?.url;
    if others.iter().filter_map(|it| it.server.as_ref()?.remote()).any(|it| it.url == *url) {
        return None;
    }
    if removed.is_defined() {
        return Some(server.clone());
    }
    // Nothing of an untrusted entry may be expanded, or say where a token goes.
    let bare =
        Remote::new(url.as_literal().map(|_| url.clone())?, Vec::new(), Some(Default::default()));
    Some(Server::new(&server.name, Transport::Remote(bare)))
}

async fn sign_out(server: &Server, settings: &Settings) {
    let attempt = async {
        let store = Store::open(settings).await?;
        let outcome = credentials::sign_out(server, &store).await;
        store.settle().await;
        outcome
    };
    match attempt.await {
        Ok(SignOut::NotSignedIn | SignOut::OtherServer(_)) => {}
        Ok(outcome) => output::say(format_args!("{}: {outcome}", server.name)),
        Err(error) => {
            output::warn(format_args!("{} could not be signed out: {error}", server.name))
        }
    }
}
