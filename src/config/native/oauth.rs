//! An `oauth` object.

use super::forms::{Either, Scalar};
use super::shape::{self, AssertionSource, Issuer};
use crate::config::document::Node;
use crate::config::{Assertion, Error, GithubApp, Grant, OAuth, Resource, fields};
use crate::template::Syntax;

const GITHUB_APP_KEYS: [&str; 5] =
    ["appId", "installationId", "apiUrl", "repositories", "permissions"];

pub(super) fn read(shape: &shape::OAuth, node: &Node) -> Result<OAuth, Error> {
    let syntax = Syntax::default();
    let field = |key| fields::optional(&node.at(key), syntax);
    let resource = match shape.resource {
        None | Some(Scalar::Switch(true)) => Resource::Server,
        Some(Scalar::Switch(false)) => Resource::Omit,
        Some(_) => Resource::Value(node.at("resource").template(syntax)?),
    };
    let assertion = match shape.assertion {
        Some(Either::Object(AssertionSource { source: Issuer::GithubActions, .. })) => {
            let audience = fields::optional(&node.at("assertion").at("audience"), syntax)?;
            Some(Assertion::GithubActions { audience })
        }
        _ => field("assertion")?.map(Assertion::Template),
    };
    Ok(OAuth {
        grant: grant(shape, node)?,
        client_id: field("clientId")?,
        client_secret: field("clientSecret")?,
        client_metadata_url: field("clientMetadataUrl")?,
        scope: field("scope")?,
        callback_port: shape.callback_port,
        redirect_uri: field("redirectUri")?,
        issuer: field("issuer")?,
        resource,
        allow_private: shape.allow_private,
        private_key: field("privateKey")?,
        assertion,
    })
}

fn grant(shape: &shape::OAuth, node: &Node) -> Result<Grant, Error> {
    let need_one_of = |keys: &[&str]| {
        if keys.iter().any(|key| node.at(key).exists()) {
            return Ok(());
        }
        Err(node.error(format!("lacks `{}`, which its grant needs; add it", keys.join("` or `"))))
    };
    let grant = shape.grant.unwrap_or(shape::Grant::AuthorizationCode);
    if grant != shape::Grant::GithubApp
        && let Some(stray) = GITHUB_APP_KEYS.iter().map(|key| node.at(key)).find(Node::exists)
    {
        return Err(stray.error("counts only for a GitHub App; add \"grant\": \"github_app\""));
    }
    match grant {
        shape::Grant::AuthorizationCode => Ok(Grant::AuthorizationCode),
        shape::Grant::ClientCredentials => {
            need_one_of(&["clientId"])?;
            need_one_of(&["clientSecret", "privateKey", "assertion"])?;
            Ok(Grant::ClientCredentials)
        }
        shape::Grant::JwtBearer => {
            need_one_of(&["assertion", "privateKey"]).map(|()| Grant::JwtBearer)
        }
        shape::Grant::GithubApp => {
            ["appId", "installationId", "privateKey"]
                .iter()
                .try_for_each(|it| need_one_of(&[it]))?;
            github_app(shape, node).map(Grant::GithubApp)
        }
    }
}

fn github_app(shape: &shape::OAuth, node: &Node) -> Result<GithubApp, Error> {
    // GitHub reads an empty limit as no limit.
    for limit in [node.at("repositories"), node.at("permissions")] {
        if *limit.value == serde_json::json!([]) || *limit.value == serde_json::json!({}) {
            return Err(limit.error("is empty, which would allow all; fill it in or remove it"));
        }
    }
    let syntax = Syntax::default();
    Ok(GithubApp {
        app_id: node.at("appId").template(syntax)?,
        installation_id: node.at("installationId").template(syntax)?,
        api_url: fields::optional(&node.at("apiUrl"), syntax)?,
        repositories: shape.repositories.clone().unwrap_or_default(),
        permissions: shape.permissions.clone().unwrap_or_default(),
    })
}
