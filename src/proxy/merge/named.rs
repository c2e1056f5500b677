//! Finds the server of a merged tool or prompt name.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};

use super::{Member, Merged};
use crate::mcp::{Call, Entry, Failure, ListKind, Outcome};
use crate::proxy::names::may_end_in_hash;
use crate::upstream::REREAD_INTERVAL;

impl Merged {
    pub(super) fn call_tool(&self, call: Call) -> BoxFuture<'_, Outcome> {
        if !may_end_in_hash(&call.name()) {
            return self.call_plain_name(call);
        }
        let by_list = async move {
            let name: Arc<str> = call.name().into();
            match self.find(ListKind::Tools, &name, &call).await? {
                Some((member, tool)) => member.take(renamed(call, name, &tool.name)).await,
                None => self.call_plain_name(call).await,
            }
        };
        by_list.boxed()
    }

    /// Such a name has only one possible server, whose stack looks the rest up in its list.
    fn call_plain_name(&self, call: Call) -> BoxFuture<'_, Outcome> {
        let name: Arc<str> = call.name().into();
        match self.names(&call).split(&name) {
            Some((index, own)) => self.member(index).take(renamed(call, name.clone(), own)),
            None => ready(Err(Failure::unknown("tool", &name))).boxed(),
        }
    }

    pub(super) async fn get_prompt(&self, call: Call) -> Outcome {
        let name: Arc<str> = call.name().into();
        let (member, prompt) = self.find_prompt(&name, &call).await?;
        call.trail.record().tool = Some(prompt.clone());
        member.take(renamed(call, name, &prompt.name)).await
    }

    pub(super) async fn find_prompt(
        &self,
        name: &str,
        call: &Call,
    ) -> Result<(Member<'_>, Arc<Entry>), Failure> {
        let found = self.find(ListKind::Prompts, name, call).await?;
        found.ok_or_else(|| Failure::unknown("prompt", name))
    }

    /// Looks in the lists of the servers whose names start `name`. Fails if one that could not be
    /// read may be the reason that it is missing.
    async fn find(
        &self,
        kind: ListKind,
        name: &str,
        call: &Call,
    ) -> Result<Option<(Member<'_>, Arc<Entry>)>, Failure> {
        let names = self.names(call);
        let plain = names.split(name).map(|(index, _)| &self.servers[index]);
        let mut members = self.members(call);
        members.retain(|member| match may_end_in_hash(name) {
            true => names.may_own(member.name, name),
            false => Some(member.name) == plain,
        });
        // As in the merged list, a hashed name goes before a plain one that spells the same.
        members.sort_by_key(|member| Some(member.name) == plain);
        call.trail.start_waiting();
        for max_age in [Duration::MAX, REREAD_INTERVAL] {
            let lists =
                join_all(members.iter().map(|member| member.list(kind, max_age, call))).await;
            let matches = members.iter().zip(&lists).flat_map(|(member, list)| {
                let entries = list.iter().flatten().flatten();
                entries
                    .filter(|it| names.merged(member.name, &it.name) == name)
                    .map(|it| (*member, it))
            });
            if let Some((member, entry)) =
                matches.min_by_key(|(_, entry)| name.ends_with(&entry.name))
            {
                return Ok(Some((member, entry.clone())));
            }
            lists.into_iter().try_for_each(|list| list.map(drop))?;
        }
        Ok(None)
    }
}

fn renamed(mut call: Call, merged: Arc<str>, own: &str) -> Call {
    call.request.set_param("name", own);
    call.alias = Some(merged);
    call
}
