//! Reads every page of a list.

use std::collections::HashSet;
use std::sync::Arc;

use tracing::warn;

use super::fault::{Fault, excerpt};
use super::forward;
use super::link::Link;
use crate::mcp::{Call, Caller, Capabilities, Entry, Json, ListKind, Listing, Message, Method};
use crate::mcp::{Object, Principal};
use crate::telemetry::call::Trace;
use crate::telemetry::metrics;

const MOST_PAGES: usize = 1000;
const MOST_ENTRIES: usize = 100_000;

struct Page {
    elements: Vec<Json>,
    /// The result without its elements and cursor.
    rest: Object,
    /// As it was written, because some servers count their pages with numbers.
    cursor: Option<Json>,
    bytes: usize,
}

pub async fn read(link: &Arc<Link>, kind: ListKind, trace: Trace) -> Result<Listing, Fault> {
    let (method, server) = (Method::List(kind).name(), &*link.peer().name);
    let most_bytes = link.peer().context.replies.largest();
    let mut listing = Listing::new(kind, Vec::new());
    let (mut names, mut cursors) = (HashSet::new(), HashSet::new());
    let (mut cursor, mut bytes, mut elements) = (None, 0, 0);
    loop {
        let page = Page::fetch(link, kind, cursor, &trace).await?;
        bytes += page.bytes;
        elements += page.elements.len();
        if cursors.len() == MOST_PAGES || elements > MOST_ENTRIES || bytes > most_bytes {
            return Err(Fault::Unreadable(format!(
                "{method} is over the limit of {MOST_PAGES} pages, {MOST_ENTRIES} entries or {most_bytes} bytes"
            )));
        }
        for element in &page.elements {
            match Entry::parse(kind, element, link.era()) {
                Ok(entry) if names.insert(entry.name.clone()) => listing.entries.push(entry.into()),
                Ok(_repeated) => {}
                Err(why) => warn!(server, "left out of {method}: {}", excerpt(why.as_bytes())),
            }
        }
        if cursors.is_empty() {
            listing.rest = page.rest;
        }
        // A cursor that repeats ends the list.
        cursor = page.cursor.filter(|cursor| cursors.insert(cursor.to_string()));
        if cursor.is_none() {
            break;
        }
    }
    if kind == ListKind::Tools {
        listing.entries.sort_by(|a, b| a.name.cmp(&b.name));
    }
    Ok(listing)
}

impl Page {
    async fn fetch(
        link: &Arc<Link>,
        kind: ListKind,
        cursor: Option<Json>,
        trace: &Trace,
    ) -> Result<Self, Fault> {
        let method = Method::List(kind);
        let params = cursor.into_iter().map(|cursor| ("cursor", cursor)).collect();
        // The link, not the caller, says what the server is told.
        let caller = Caller::inside(Principal::new("", "", None), None, Capabilities::NONE);
        let call = Call::new(method, Message::request(method.name(), params), caller.into());
        let mut answer = forward::fetch(link, &Call { trace: trace.clone(), ..call }).await?;

        let cursor = answer.object_mut("result").and_then(|result| result.remove("nextCursor"));
        let cursor =
            cursor.filter(|it| !it.is_null() && it.text() != "false").map(|it| it.detached());
        // Merged names, search and the lock file are all made from these entries.
        if let count @ 1.. = answer.redact() {
            metrics::redacted(&link.peer().name, count as u64);
        }
        let result = answer.result().ok_or_else(|| Fault::refused(method.name(), &answer))?;
        let array = result.get(kind.member()).filter(|array| !array.is_null());
        let elements = array.map_or(Some(Vec::new()), Json::to_items).ok_or_else(|| {
            Fault::Unreadable(format!("{} holds no list, or too long a one", method.name()))
        })?;
        let bytes = array.into_iter().chain(&cursor).map(|it| it.text().len()).sum();
        let rest = Json::from(result.clone().with(kind.member(), Json::of(()))).detached();
        Ok(Self { elements, rest: rest.to_object().unwrap_or_default(), cursor, bytes })
    }
}
