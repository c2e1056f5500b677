//! The way from a mock back to its client.

use std::fmt::Display;

use tokio::sync::mpsc::{self, Receiver, Sender};

/// An event stream or a standard output. It holds little, so a slow reader slows the writer.
#[derive(Clone)]
pub struct Outlet {
    pub sender: Sender<String>,
    framing: Framing,
}

#[derive(Clone, Copy)]
pub enum Framing {
    Events,
    Lines,
}

impl Outlet {
    pub fn new(framing: Framing) -> (Outlet, Receiver<String>) {
        let (sender, receiver) = mpsc::channel(4);
        (Outlet { sender, framing }, receiver)
    }

    /// Frames and sends a message. Returns whether the client is still there.
    pub async fn send(&self, message: &(impl Display + Sync)) -> bool {
        self.write(match self.framing {
            Framing::Events => format!("event: message\ndata: {message}\n\n"),
            Framing::Lines => format!("{message}\n"),
        })
        .await
    }

    pub async fn write(&self, text: String) -> bool {
        self.sender.send(text).await.is_ok()
    }
}
