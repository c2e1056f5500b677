//! The agents' port: listening, and the checks that a request passes before a front end sees it.

mod identity;
mod keys;
mod linger;
mod listener;
mod origin;
mod route;
mod whoami;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use http::Request;
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tower::{BoxError, Service, ServiceBuilder};

use self::keys::Unverified;
pub use self::keys::{Keys, new_key};
use self::linger::Linger;
use self::listener::{Connections, KeySeen};
use self::route::{Rejection, Route};
pub use self::whoami::Whoami;
use crate::api::Apis;
use crate::body::whole;
use crate::config::Settings;
use crate::egress::Tunnels;
use crate::guard::Principal;
use crate::mcp::Gateway;
use crate::mcp::inbound::{AgentRequest, Inbound, Refusal, Response};
use crate::shared::Shared;
use crate::wake::WakeFlag;

/// The port on which agents reach valetkey.
pub struct AgentPort {
    pub keys: Keys,
    pub connections: Connections,
    pub tunnels: Tunnels,
    shared: Arc<Shared>,
    pub mcp: Arc<Inbound>,
    apis: Apis,
    allowed_origins: Vec<String>,
    admin_port: OnceLock<SocketAddr>,
}

impl AgentPort {
    pub fn new(settings: &Settings, shared: Arc<Shared>, gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            keys: Keys::new(settings, &shared),
            tunnels: Tunnels::new(shared.clone()),
            apis: Apis::new(shared.clone()),
            shared,
            mcp: Inbound::new(gateway),
            connections: Connections::new(settings.max_calls_in_flight),
            allowed_origins: settings.allowed_origins.clone(),
            admin_port: OnceLock::new(),
        })
    }

    pub fn set_admin_port(&self, listener: &TcpListener) {
        self.tunnels.protect(listener);
        _ = listener.local_addr().map(|address| self.admin_port.set(address));
    }

    pub fn listen(self: &Arc<Self>, listener: TcpListener) {
        self.tunnels.protect(&listener);
        let port = self.clone();
        self.connections.accept(listener, move |socket| {
            let port = port.clone();
            async move {
                let (key_seen, flag) = (KeySeen::default(), WakeFlag::default());
                let local = socket.local_addr().ok();
                let stack = port.stack(&key_seen, &flag, local.as_ref());
                port.connections.serve(socket, stack, &key_seen, &port.shared.in_flight).await;
            }
        });
    }

    /// The layers that each request of one connection passes, from the outside in.
    fn stack<'a>(
        &'a self,
        key_seen: &'a KeySeen,
        flag: &'a WakeFlag,
        local: Option<&'a SocketAddr>,
    ) -> impl Service<Request<Incoming>, Response = Response, Error = BoxError, Future: Send>
    + Clone
    + Send
    + use<'a> {
        ServiceBuilder::new()
            // Outermost, so that a wake of the connection alone runs none of the layers below.
            .map_future(|future| flag.watch(future))
            // Outside the refusals, so that they too send the client to another replica.
            .map_response(|response| self.connections.mark_if_draining(response))
            // The one place where a refusal from any layer below becomes a response.
            .map_result(|result: Result<Response, BoxError>| {
                result.or_else(|error| self.refuse(error))
            })
            // A client that is cut off while it still sends never reads why it was refused.
            .map_request(|request: Request<Incoming>| request.map(Linger::new))
            // Before the key, so that a web page learns nothing about keys.
            .filter(|request: Request<Linger>| {
                origin::check(request.headers(), &self.allowed_origins).map(|()| request)
            })
            // A wrong path gets 404 and not 401, which would send a client looking for a sign-in.
            .filter(|request: Request<Linger>| {
                Route::of(&request, &self.apis).map(|route| (route, request))
            })
            // Before the body is read, so that only a key's holder can take up memory.
            .filter_async(move |(route, request): (Route, Request<Linger>)| async move {
                let key = route
                    .key(request.headers())
                    .ok_or_else(|| route.unauthorized(request.uri()))?;
                let principal = self.keys.authenticate(&key).await.map_err(|why| match why {
                    Unverified::Invalid => route.unauthorized(request.uri()),
                    Unverified::TryLater => Rejection::try_later().into(),
                })?;
                key_seen.set();
                Ok::<_, BoxError>((route, request, principal))
            })
            .service_fn(move |(route, request, principal)| {
                self.serve(route, request, principal, local)
            })
    }

    /// Hands a request that has shown a good key to its front end.
    async fn serve(
        &self,
        route: Route,
        request: Request<Linger>,
        principal: Arc<Principal>,
        local: Option<&SocketAddr>,
    ) -> Result<Response, BoxError> {
        let response = match route {
            Route::Mcp(endpoint) if Inbound::is_upgrade(&request) => {
                self.mcp.upgrade(request, endpoint, principal)?
            }
            Route::Mcp(endpoint) => {
                let (http::request::Parts { method, headers, .. }, body) = request.into_parts();
                let request = AgentRequest { method, headers, endpoint, principal };
                self.mcp.serve(request, body).await?
            }
            Route::Api => Box::pin(self.apis.serve(request, principal)).await,
            Route::Tunnel => Box::pin(self.tunnels.serve(request, principal)).await.map(whole),
            Route::Whoami => self.whoami(&principal, local).into_response()?,
        };
        if self.shared.in_flight.has_several_calls() {
            response.body().yield_to_batch_writes().await;
        }
        Ok(response)
    }

    fn whoami(&self, principal: &Principal, local: Option<&SocketAddr>) -> Whoami {
        let addresses = self.admin_port.get().zip(local);
        Whoami {
            agent: principal.agent.to_string(),
            egress: self.shared.config().egress.is_set(&principal.agent),
            admin: addresses.and_then(|(admin, local)| whoami::admin_address(*admin, *local)),
        }
    }

    fn refuse(&self, error: BoxError) -> Result<Response, BoxError> {
        let response = match error.downcast::<Rejection>() {
            Ok(rejection) => rejection.0.map(whole),
            Err(error) => error.downcast::<Refusal>()?.into_response(),
        };
        self.shared.telemetry.metrics.request_refused(response.status());
        Ok(response)
    }
}
