//! The three transports, behind one interface.

mod events;
mod http;
mod process;
mod sse;
mod stderr;
mod stdio;
mod streamable;

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

pub use self::events::EventReader;
pub use self::http::Http;
use self::sse::Sse;
use self::stdio::Stdio;
pub use self::streamable::Streamable;
use super::fault::Fault;
use super::peer::Peer;
use crate::config::Server;
use crate::mcp::{Entry, Message, Version, meta};
use crate::telemetry::call::Trace;

/// Messages from a server. An error is the last item.
pub type Incoming = BoxStream<'static, Result<Message, Fault>>;

#[derive(Clone)]
pub enum Wire {
    Streamable(Arc<Streamable>),
    Sse(Arc<Sse>),
    Stdio(Arc<Stdio>),
}

impl Wire {
    /// Also returns the messages that arrive apart from any request. `closed` stops a process.
    pub async fn open(
        peer: &Peer,
        sse: bool,
        closed: &CancellationToken,
    ) -> Result<(Self, Incoming), Fault> {
        Ok(match peer.http.clone() {
            Some(http) if sse => {
                let (wire, incoming) = Sse::open(http).await?;
                (Self::Sse(wire.into()), incoming)
            }
            Some(http) => {
                (Self::Streamable(Streamable::new(http).into()), stream::pending().boxed())
            }
            None => {
                let (wire, incoming) = Stdio::open(peer, closed)?;
                (Self::Stdio(wire.into()), incoming)
            }
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Streamable(_) => "http",
            Self::Sse(_) => "sse",
            Self::Stdio(_) => "stdio",
        }
    }

    pub fn as_streamable(&self) -> Option<&Arc<Streamable>> {
        match self {
            Self::Streamable(wire) => Some(wire),
            _ => None,
        }
    }

    /// Sends a request, and yields what comes back apart from the shared stream.
    pub fn request(&self, request: Message, tool: Option<Arc<Entry>>, trace: Trace) -> Incoming {
        if let Self::Streamable(wire) = self {
            return wire.clone().request(request, tool, trace).boxed();
        }
        let wire = self.clone();
        let failure = async move { wire.send(&request).await.err().map(Err) };
        failure.map(stream::iter).flatten_stream().boxed()
    }

    /// Sends a message that has no response of its own.
    pub async fn send(&self, message: &Message) -> Result<(), Fault> {
        match self {
            Self::Streamable(wire) => wire.send(message).await,
            Self::Sse(wire) => wire.send(message).await,
            Self::Stdio(wire) => wire.send(message).await,
        }
    }

    pub fn cancels_by_closing(&self, request: &Message) -> bool {
        self.as_streamable().is_some() && request.meta_value(meta::VERSION).is_some()
    }

    pub fn agree_on(&self, version: Version) {
        self.as_streamable().inspect(|wire| wire.agree_on(version));
    }

    /// Whether the process was started with other values than `server` has now.
    pub fn is_outdated(&self, server: &Server) -> bool {
        matches!(self, Self::Stdio(wire) if server.launch().is_ok_and(|now| now != wire.launch))
    }

    pub async fn say_farewell(&self) {
        if let Some(wire) = self.as_streamable() {
            wire.end_session().await;
        }
    }
}
