//! Opening a session: finding the server's transport and era by trying.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::audience::Audience;
use super::connection::Handle;
use super::fault::Fault;
use super::peer::{Contact, Peer};
use super::session::Session;
use super::wire::Wire;
use crate::mcp::{Capabilities, Era, Hello, Json, Message, Method, Object, Version};
use crate::mcp::{code, notice, translate};

/// Some legacy servers never answer `server/discover`.
const DISCOVER_PATIENCE: Duration = Duration::from_secs(3);
const REMOTE_PATIENCE: Duration = Duration::from_secs(30);
/// A first `npx` or `uvx` downloads the server.
const LOCAL_PATIENCE: Duration = Duration::from_secs(180);

/// Who asks for a session, and of whom.
#[derive(Clone)]
pub struct Terms {
    pub peer: Arc<Peer>,
    pub version: Version,
    pub capabilities: Capabilities,
    pub audience: Arc<Audience>,
    /// Whether to keep a stream open for the server's notifications.
    pub watches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Modern,
    Legacy,
    /// The transport of 2024-11-05, which is legacy.
    Sse,
}

/// What trying has shown of one server.
#[derive(Default)]
pub struct Routes {
    refused: Mutex<Vec<Route>>,
    /// Two first runs of `npx` at once would damage each other's download.
    first_start: tokio::sync::Mutex<()>,
}

/// A server's answer to `initialize` or `server/discover`.
#[derive(Clone)]
struct Greeting {
    version: Version,
    result: Object,
}

impl Routes {
    /// For a server that has restarted, and may now speak another era.
    pub fn forget(&self) {
        self.refused.lock().clear();
    }

    /// The agent's own era first, because a server of both may have tools that work in only one.
    fn in_order(&self, peer: &Peer, era: Era) -> Vec<Route> {
        let mut routes = match era {
            Era::Modern => vec![Route::Modern, Route::Legacy],
            Era::Legacy => vec![Route::Legacy, Route::Modern],
        };
        match peer.server.remote() {
            Some(remote) if remote.sse => return vec![Route::Sse],
            Some(_) => routes.push(Route::Sse),
            None => {}
        }
        let refused = self.refused.lock();
        routes.sort_by_key(|route| refused.contains(route));
        routes
    }
}

pub async fn open(terms: Terms) -> Result<Arc<Session>, Fault> {
    let peer = &terms.peer;
    let mut _alone = None;
    if peer.is_local() && peer.status().contact.is_none() {
        _alone = Some(peer.routes.first_start.lock().await);
    }
    let started = Instant::now();
    let patience = if peer.is_local() { LOCAL_PATIENCE } else { REMOTE_PATIENCE };
    let found = timeout(patience, find_route(&terms)).await.unwrap_or_else(|_| {
        Err(Fault::Unreachable(format!("it did not answer within {patience:?} of connecting")))
    });
    let (connection, greeting) = found.inspect_err(|fault| peer.note_outage(fault))?;

    let Greeting { version, result } = greeting;
    let mut answer = Message::success(result);
    answer.redact();
    let hello = Hello::new(version.era(), &answer.result().cloned().unwrap_or_default());
    let (transport, took) = (connection.wire.name(), started.elapsed());
    peer.note_contact(Contact { transport, version, took, hello: hello.clone() });
    Ok(Session::start(connection, version, hello, &terms).await)
}

async fn find_route(terms: &Terms) -> Result<(Handle, Greeting), Fault> {
    let peer = &terms.peer;
    let mut refused = Vec::new();
    let mut most_telling = None;
    for route in peer.routes.in_order(peer, terms.version.era()) {
        let attempt = match route {
            Route::Modern => try_modern(terms).await,
            Route::Legacy | Route::Sse => try_legacy(terms, route).await,
        };
        let fault = match attempt {
            Ok((connection, greeting)) => {
                let mut known = peer.routes.refused.lock();
                known.retain(|other| *other != route && !refused.contains(other));
                known.append(&mut refused);
                if route == Route::Modern && greeting.version.era() == Era::Legacy {
                    known.push(Route::Modern);
                }
                return Ok((connection, greeting));
            }
            Err(fault) => fault,
        };
        // A request of the wrong era also makes some servers exit, hang up or answer 500.
        let ended = matches!(fault, Fault::Lost(_));
        if fault.is_refusal() || (ended && peer.is_local()) {
            refused.push(route);
        } else if !(route == Route::Modern && fault.may_have_run()) {
            return Err(fault);
        }
        if route == Route::Legacy || most_telling.is_none() {
            most_telling = Some(fault);
        }
    }
    Err(most_telling.unwrap_or(Fault::SessionGone))
}

async fn try_legacy(terms: &Terms, route: Route) -> Result<(Handle, Greeting), Fault> {
    let connection = dial(terms, route).await?;
    let greeting = initialize(&connection, terms).await?;
    Ok((connection, greeting))
}

async fn try_modern(terms: &Terms) -> Result<(Handle, Greeting), Fault> {
    let connection = dial(terms, Route::Modern).await?;
    if let Some(greeting) = discover_or_initialize(&connection, terms).await? {
        return Ok((connection, greeting));
    }
    drop(connection);
    let connection = dial(terms, Route::Modern).await?;
    let greeting = discover(&connection).await?;
    Ok((connection, greeting))
}

/// `None` if the server is modern after all, but `initialize` may have made this connection legacy.
async fn discover_or_initialize(
    connection: &Handle,
    terms: &Terms,
) -> Result<Option<Greeting>, Fault> {
    let discovery = discover(connection).shared();
    match timeout(DISCOVER_PATIENCE, discovery.clone()).await {
        // The process is there and understood the question, so another need not be started.
        Ok(Err(refusal @ Fault::Refused { .. })) if terms.peer.is_local() => {
            initialize(connection, terms).await.map(Some).map_err(|_| refusal)
        }
        Ok(greeting) => greeting.map(Some),
        // Silence comes from a legacy server or from one that is still starting.
        Err(_) => tokio::select! {
            biased;
            Ok(_) = discovery.clone() => Ok(None),
            greeting = initialize(connection, terms) => match greeting {
                // A slow server that is only modern: its answer is still to come.
                Err(fault) if fault.is_refusal() => discovery.await.map(Some),
                greeting => greeting.map(Some),
            },
        },
    }
}

async fn dial(terms: &Terms, route: Route) -> Result<Handle, Fault> {
    let closed = terms.peer.context.stopping.child_token();
    let guard = closed.clone().drop_guard();
    let (wire, incoming) = Wire::open(&terms.peer, route == Route::Sse, &closed).await?;
    Ok(Handle::new(terms.clone(), wire, incoming, guard))
}

async fn discover(connection: &Handle) -> Result<Greeting, Fault> {
    let request = connection.own_request(Method::Discover, Object::default());
    let mut result = connection.request(request.clone()).await;
    if result.as_ref().is_err_and(|fault| fault.code() == Some(code::UNSUPPORTED_VERSION)) {
        result = connection.request(request).await;
    }
    let result = result?;
    let versions = result.get("supportedVersions").and_then(Json::read::<Vec<String>>);
    if !versions.iter().flatten().any(|name| name == Version::MODERN.as_str()) {
        return Err(Fault::Unreadable("it names no protocol version that valetkey speaks".into()));
    }
    Ok(Greeting { version: Version::MODERN, result })
}

async fn initialize(connection: &Handle, terms: &Terms) -> Result<Greeting, Fault> {
    let wanted = match terms.version.era() {
        Era::Legacy => terms.version,
        Era::Modern => Version::LATEST_LEGACY,
    };
    let params = Object::default()
        .with("protocolVersion", wanted.as_str())
        .with("capabilities", terms.declared_to(Era::Legacy).as_json().clone())
        .with("clientInfo", Hello::implementation());
    let result = connection.request(Message::request(Method::Initialize.name(), params)).await?;
    let version = result.get_str("protocolVersion").and_then(|name| Version::parse_legacy(&name));
    let version = version.ok_or_else(|| {
        Fault::Unreadable("it chose a protocol version that valetkey does not speak".into())
    })?;
    connection.wire.agree_on(version);
    connection.wire.send(&Message::notification(notice::INITIALIZED, Object::default())).await?;
    Ok(Greeting { version, result })
}

impl Terms {
    /// The agent's capabilities, as a server of `era` is told them.
    pub fn declared_to(&self, era: Era) -> Capabilities {
        if era == self.version.era() {
            self.capabilities.clone()
        } else {
            translate::bridged(&self.capabilities)
        }
    }
}
