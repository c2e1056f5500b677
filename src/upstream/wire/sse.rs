//! The transport of 2024-11-05: one GET stream carries all that the server says.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode};

use super::Incoming;
use super::events::EventReader;
use super::http::{Http, json_body};
use crate::mcp::Message;
use crate::telemetry::call::Trace;
use crate::upstream::fault::Fault;

pub struct Sse {
    http: Arc<Http>,
    /// Where messages are posted, as the stream's first event named it.
    endpoint: String,
}

impl Sse {
    pub async fn open(http: Arc<Http>) -> Result<(Self, Incoming), Fault> {
        let body = http.get_events(&Trace::default(), |_| {}).await?;
        let mut reader = EventReader::new(body, &http.replies);
        let endpoint = loop {
            match reader.next_event().await? {
                Some((name, data)) if name == "endpoint" => {
                    break String::from_utf8_lossy(data.trim_ascii()).into_owned();
                }
                Some(_) => {}
                None => return Err(Fault::Unreadable("its stream names no endpoint".into())),
            }
        };
        http.check_reference(&endpoint).await?;

        let incoming = stream::try_unfold(reader, |mut reader| async move {
            Ok(reader.next_message().await?.map(|message| (message, reader)))
        });
        Ok((Self { http, endpoint }, incoming.boxed()))
    }

    pub async fn send(&self, message: &Message) -> Result<(), Fault> {
        let build = |headers: &mut HeaderMap| json_body(message, headers);
        match self.http.send(Method::POST, Some(&self.endpoint), &Trace::default(), build).await {
            Ok(response) => {
                // Only a response that has been read leaves its connection fit for the next.
                _ = self.http.replies.read(&mut response.into_body()).await;
                Ok(())
            }
            Err(Fault::Rejected { status: StatusCode::NOT_FOUND, .. }) => Err(Fault::SessionGone),
            Err(fault) => Err(fault),
        }
    }
}
