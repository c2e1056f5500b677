//! The wire vocabulary: messages, eras, headers, [`Call`] and [`Reply`]. No I/O.

mod call;
mod capabilities;
mod failure;
mod filter;
pub mod headers;
mod hello;
mod json;
mod listing;
mod message;
mod method;
mod protocol;
mod reply;
pub mod translate;

pub use self::call::{Call, Caller, Conversation, KeyId, Principal, Record, SpanHeaders, Trail};
pub use self::capabilities::Capabilities;
pub use self::failure::{Failure, code};
pub use self::filter::Filter;
pub use self::hello::Hello;
pub use self::json::{Json, Malformed, Object};
pub use self::listing::{Entry, ListKind, Listing};
pub use self::message::{Kind, Message};
pub use self::method::{Method, notice};
pub use self::protocol::{Era, LogLevel, Version, meta};
pub use self::reply::{Event, Events, Outcome, Question, Reply};
