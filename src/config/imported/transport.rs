//! How an imported server is reached.

use std::path::Path;

use serde_json::Value;

use super::names;
use crate::config::document::Node;
use crate::config::{Error, Local, OAuth, Remote, Resource, Transport, fields, native};
use crate::template::{Syntax, Template};

pub(super) fn read(entry: &Node, workspace: &Path) -> Result<Option<Transport>, Error> {
    let syntax = Syntax { workspace: Some(workspace), ..Syntax::default() };
    let kind = first(entry, &["type", "transport"]);
    let url = first(entry, &["httpUrl", "url", "serverUrl"]);
    let is_local = kind.value == "stdio" || kind.value == "local";
    if is_local || (entry.at("command").exists() && !url.exists()) {
        return local(entry, syntax, workspace).map(|local| Some(Transport::Local(local)));
    }
    if !url.exists() && !kind.exists() {
        return Ok(None);
    }
    let remote =
        Remote::new(fields::url(&url, syntax)?, headers(entry, syntax)?, oauth(entry, syntax)?);
    Ok(Some(Transport::Remote(Remote { sse: kind.value == "sse", ..remote })))
}

/// The first of `keys` that the object has, or else the empty place of the shortest.
fn first<'a>(object: &Node<'a>, keys: &[&str]) -> Node<'a> {
    let usual = keys.iter().min_by_key(|key| key.len()).copied().unwrap_or_default();
    keys.iter().map(|key| object.at(key)).find(Node::exists).unwrap_or_else(|| object.at(usual))
}

fn local(entry: &Node, syntax: Syntax, workspace: &Path) -> Result<Local, Error> {
    let command = entry.at("command");
    let (program, mut arguments) = match command.value {
        Value::String(program) if !program.trim().is_empty() => {
            (command.template(syntax)?, Vec::new())
        }
        _ => fields::command_line(&command, syntax)?,
    };
    arguments.extend(fields::arguments(&entry.at("args"), syntax)?);
    let inherited = entry.at("env_vars").elements()?.into_iter().map(|variable| {
        if variable.value.is_object() { variable.at("name").text() } else { variable.text() }
    });
    Ok(Local {
        environment: fields::environment(&first(entry, &["env", "environment"]), syntax)?,
        inherited: inherited.collect::<Result<_, _>>()?,
        env_file: fields::optional(&entry.at("envFile"), syntax)?,
        cwd: fields::optional(&entry.at("cwd"), syntax)?,
        ..Local::new(program, arguments, workspace)
    })
}

fn headers(entry: &Node, syntax: Syntax) -> Result<Vec<(String, Template)>, Error> {
    let variable = |node: &Node| Ok(Template::variable(node.text()?).written_at(node.origin()));
    let mut headers = fields::headers(&entry.at("headers"), syntax)?;
    headers.extend(fields::headers(&entry.at("http_headers"), syntax)?);
    let from_variables = entry.at("env_http_headers");
    for (name, _) in fields::headers(&from_variables, syntax)? {
        let value = variable(&from_variables.at(&name))?;
        headers.push((name, value));
    }
    let name = entry.at("bearer_token_env_var");
    let token = name.exists().then(|| variable(&name)).transpose()?;
    let token = token.or(fields::optional(&entry.at("bearer_token"), syntax)?);
    headers.extend(token.map(|token| ("Authorization".to_owned(), token.after("Bearer "))));
    Ok(headers)
}

fn oauth(entry: &Node, syntax: Syntax) -> Result<Option<OAuth>, Error> {
    let node = first(entry, &["oauth", "auth"]);
    if node.value == false || node.at("enabled").value == false {
        return Ok(None);
    }
    if node.at("grant").exists() {
        return native::oauth(&node).map(Some);
    }
    let field = |keys: &[&str]| fields::optional(&first(&node, keys), syntax);
    let scopes = [node.at("scopes"), entry.at("scopes")].into_iter().find(Node::exists);
    let scope = match scopes {
        Some(list) if list.value.is_array() => {
            names(&list)?.map(|it| Template::literal(it.join(" ")))
        }
        _ => field(&["scope", "scopes"])?,
    };
    let resource = fields::optional(&entry.at("oauth_resource"), syntax)?;
    let allow_private: Option<_> =
        first(&node, &["allowPrivateNetwork", "allowPrivate"]).parse()?;
    Ok(Some(OAuth {
        client_id: field(&["clientId", "client_id", "CLIENT_ID"])?,
        client_secret: field(&["clientSecret", "client_secret", "CLIENT_SECRET"])?,
        scope: scope.filter(|scope| scope.as_literal() != Some("")),
        callback_port: first(&node, &["callbackPort", "callback_port"]).parse()?,
        redirect_uri: field(&["redirectUri", "redirect_uri"])?,
        issuer: field(&["issuer"])?,
        resource: resource.map(Resource::Value).unwrap_or_default(),
        allow_private: allow_private.unwrap_or_default(),
        ..OAuth::default()
    }))
}
