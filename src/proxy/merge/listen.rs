//! One listening stream for all servers.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::{self, SelectAll};

use super::Merged;
use crate::mcp::{Call, Event, Filter, Method, Outcome, Reply};

impl Merged {
    pub(super) async fn listen(&self, call: Call) -> Outcome {
        let Filter { lists, uris } = Filter::of(&call.request)?;
        // Checked before each is looked up in every list.
        if uris.len() > Filter::MOST_URIS || uris.iter().any(|uri| uri.len() > Filter::LONGEST_URI)
        {
            return Err(Filter::past_limit());
        }
        let (owners, _) = self.owners(&uris, &call).await;
        let opened = self.members(&call).into_iter().map(|member| {
            let is_own =
                |owner: &Option<super::Member>| owner.is_some_and(|it| it.name == member.name);
            let own = uris.iter().zip(&owners).filter(|(_, owner)| is_own(owner));
            let filter =
                Filter { lists: lists.clone(), uris: own.map(|(uri, _)| uri.clone()).collect() };
            member.stack.call(call.aside(Method::Listen, filter.params()))
        });

        let mut granted = Filter { lists: lists.clone(), uris: Vec::new() };
        let mut streams = SelectAll::new();
        for outcome in join_all(opened).await {
            let mut events = Reply::events(outcome);
            if let Some(Event::Notice(acknowledgement)) = events.next().await {
                granted.uris.extend(Filter::of(&acknowledgement)?.uris);
                streams.push(events);
            }
        }
        let acknowledgement = stream::iter([Event::Notice(granted.acknowledgement())]);
        Ok(Reply::Stream(acknowledgement.chain(streams).chain(stream::pending()).boxed()))
    }
}
