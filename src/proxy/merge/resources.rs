//! Finds the server of a resource, whose URI is never rewritten.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};

use super::{Member, Merged, lists};
use crate::mcp::{Call, Entry, Failure, ListKind, Outcome, code};
use crate::upstream::REREAD_INTERVAL;

/// The first look is at lists that are mostly in memory, and a stalled server should not delay it much.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

struct Offer<'a> {
    member: Member<'a>,
    resources: Vec<Arc<Entry>>,
    templates: Vec<Arc<Entry>>,
}

impl Merged {
    pub(super) async fn call_by_uri(&self, call: Call) -> Outcome {
        let uri = call.request.param_str("uri").unwrap_or_default().into_owned();
        self.owner(uri, &call).await?.take(call).await
    }

    /// A completion follows its `ref`.
    pub(super) async fn complete(&self, mut call: Call) -> Outcome {
        let reference = call.request.param("ref").and_then(|it| it.to_object()).unwrap_or_default();
        let text = |name| reference.get_str(name).unwrap_or_default().into_owned();
        let member = match text("type").as_str() {
            "ref/resource" => self.owner(text("uri"), &call).await?,
            "ref/prompt" => {
                let (member, prompt) = self.find_prompt(&text("name"), &call).await?;
                call.request.set_param("ref", reference.with("name", prompt.name.as_str()));
                member
            }
            _ => {
                let expected = "params.ref.type must be ref/prompt or ref/resource";
                return Err(Failure::invalid(code::INVALID_PARAMS, expected));
            }
        };
        member.take(call).await
    }

    async fn owner(&self, uri: String, call: &Call) -> Result<Member<'_>, Failure> {
        let (mut owners, failure) = self.owners(std::slice::from_ref(&uri), call).await;
        owners.pop().flatten().ok_or_else(|| failure.unwrap_or(Failure::unknown("resource", &uri)))
    }

    /// For each URI: the server that lists it, else one whose template matches, else the only one
    /// with resources. Also why a server's lists could not be read, if any could not.
    pub(super) async fn owners(
        &self,
        uris: &[String],
        call: &Call,
    ) -> (Vec<Option<Member<'_>>>, Option<Failure>) {
        if uris.is_empty() {
            return (Vec::new(), None);
        }
        call.trail.start_waiting();
        let (offers, _) = self.offers(Duration::MAX, FIRST_PATIENCE, call).await;
        let owners: Vec<_> = uris.iter().map(|uri| claimant(&offers, uri)).collect();
        if owners.iter().all(Option::is_some) {
            return (owners, None);
        }
        let (offers, failure) = self.offers(REREAD_INTERVAL, lists::PATIENCE, call).await;
        let only = offers.first().filter(|_| offers.len() == 1).map(|offer| offer.member);
        (uris.iter().map(|uri| claimant(&offers, uri).or(only)).collect(), failure)
    }

    async fn offers(
        &self,
        max_age: Duration,
        patience: Duration,
        call: &Call,
    ) -> (Vec<Offer<'_>>, Option<Failure>) {
        let members = self.members(call);
        let lists = members.iter().map(|member| {
            let list = |kind| member.list_within(patience, kind, max_age, call);
            join(list(ListKind::Resources), list(ListKind::Templates))
        });
        let (mut offers, mut failure) = (Vec::new(), None);
        for (&member, lists) in members.iter().zip(join_all(lists).await) {
            match lists {
                (Err(unread), _) => failure = Some(unread),
                (Ok(None), Ok(None) | Err(_)) => {}
                (Ok(resources), templates) => offers.push(Offer {
                    member,
                    resources: resources.unwrap_or_default(),
                    templates: templates.ok().flatten().unwrap_or_default(),
                }),
            }
        }
        (offers, failure)
    }
}

fn claimant<'a>(offers: &[Offer<'a>], uri: &str) -> Option<Member<'a>> {
    let lists =
        |offer: &&Offer| offer.resources.iter().chain(&offer.templates).any(|it| it.name == uri);
    let matches = |offer: &&Offer| offer.templates.iter().any(|it| fits(&it.name, uri));
    offers.iter().find(lists).or_else(|| offers.iter().find(matches)).map(|offer| offer.member)
}

/// Whether `uri` has the template's literal parts in order. The server judges what lies between them.
fn fits(template: &str, uri: &str) -> bool {
    let mut parts = template.split('{');
    let Some(mut rest) = parts.next().and_then(|start| uri.strip_prefix(start)) else {
        return false;
    };
    let mut literals = parts.map(|part| part.split_once('}').map_or(part, |(_, literal)| literal));
    let Some(end) = literals.next_back() else { return rest.is_empty() };
    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else { return false };
        rest = after;
    }
    rest.ends_with(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_fits_a_template_by_its_literal_parts() {
        assert!(fits("db://{table}/rows/{id}.json", "db://users/rows/7.json"));
        assert!(fits("file:///{+path}", "file:///a/b"));
        assert!(fits("find://all{?q}{&page}", "find://all"));
        assert!(!fits("db://{table}/rows/{id}.json", "db://users/7.json"));
        assert!(!fits("db://x", "db://xy"));
    }
}
