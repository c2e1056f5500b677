//! git's smart HTTP. A fetch is judged by its path, and a push by the refs that it starts with.

mod notices;
mod push;
mod report;

use std::time::Duration;

use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, BodyStream, StreamBody};

pub use self::notices::may_be_push;
pub use self::push::{Push, PushError};
pub use self::report::as_text;
use super::admit::OperationCall;
use super::call::Call;
use super::refusal::Refusal;
use super::relay::{self, Pass, Reply};
use super::upload::{AgentBody, SMALL_BODY_BYTES, Upload};
use crate::buffer::Holder;
use crate::guard::policy::{Ask, Verdict};
use crate::json::{Json, Object};
use crate::net::Unpacked;
use crate::operations::git::{FETCH, Forge, GitPath, PUSH, RefCall, Service};
use crate::shared::Unread;
use crate::telemetry::label;
use crate::timeout::timeout;

/// The longest pause in the list of a push's refs, or in a pack that is thrown away.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The audit line names this many refs of a push.
const MAX_RECORDED_REFS: usize = 64;

/// A request to one repository.
pub struct GitRequest<'a> {
    pub head: &'a Parts,
    /// As it came, below the address of the repositories.
    pub path: &'a str,
    pub parsed: GitPath<'a>,
    pub forge: Forge,
    pub verdicts: &'a [Verdict],
}

impl Call {
    pub async fn forward_git(
        &mut self,
        request: GitRequest<'_>,
        body: impl AgentBody,
    ) -> Result<Pass, Refusal> {
        let repository = request.check()?;
        self.record.api().repository = Some(label(request.parsed.repository));
        if request.parsed.service == Service::ReceivePack {
            return self.push(&request, &repository, body).await.map(Pass::Replied);
        }
        let (upload, _) = self.read(request.head, body, &[]).await?;
        let worded = |refusal: Refusal| match request.parsed.service {
            Service::UploadPack => refusal.worded(report::fetch_refused),
            _ => refusal,
        };
        let admitted = self.admit_git(request.verdicts, &repository, &[]).await;
        if let Some(ask) = admitted.map_err(|(_, refusal)| worded(refusal))? {
            let approval =
                self.approve_request(ask, request.head, request.path, upload.whole(), &[]);
            return approval.await.map(Pass::Approved).map_err(worded);
        }
        let sent = self.send(request.head, request.path, upload).await?;
        relay::begin(self, sent).await.map(Pass::Replied)
    }

    async fn push(
        &mut self,
        request: &GitRequest<'_>,
        repository: &[Object],
        body: impl AgentBody,
    ) -> Result<Reply, Refusal> {
        self.record.tool = PUSH.into();
        // The server must get the bytes that the rules saw.
        let (mut head, mut body) = (request.head.clone(), Unpacked::new(body));
        let is_packed = body
            .unpack(&head.headers)
            .map_err(|_| unreadable("its Content-Encoding is neither gzip nor deflate"))?;
        if is_packed {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
        }
        let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL_BODY_BYTES);

        let (mut push, mut start, mut lease) = (Push::default(), BytesMut::new(), None);
        let holder = Holder::of(self.principal.key);
        self.record.start_waiting();
        while !push.read(&start).map_err(unreadable)? || is_small {
            let frame = timeout(READ_TIMEOUT, body.frame()).await.map_err(unreadable)?;
            match frame.transpose().map_err(unreadable)? {
                Some(frame) => start.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None if push.is_complete() => break,
                None => return Err(unreadable("it ends within its list of refs")),
            }
            self.shared.requests.grow(&mut lease, holder, start.len()).map_err(Unread::from)?;
        }
        self.record.stop_waiting();

        if let Err((position, refusal)) = self.admit_push(request, repository, &push).await {
            // git reads the report only after it has sent the whole pack.
            self.record.start_waiting();
            while let Ok(Some(Ok(_))) = timeout(READ_TIMEOUT, body.source.frame()).await {}
            return Err(refusal.worded(|_, reason| report::push_refused(&push, position, reason)));
        }
        let upload = match is_small {
            true => Upload::Whole(start.freeze(), lease),
            false => {
                let start = stream::iter([Ok(Frame::data(start.freeze()))]);
                Upload::stream(StreamBody::new(start.chain(BodyStream::new(body))), false)
            }
        };
        let sent = self.send(&head, request.path, upload).await?;
        relay::begin(self, sent).await
    }

    /// A refusal comes with the position of the ref that it is about, if it is about one.
    async fn admit_push(
        &mut self,
        request: &GitRequest<'_>,
        repository: &[Object],
        push: &Push,
    ) -> Result<(), (Option<usize>, Refusal)> {
        let refs = push.updates.iter().take(MAX_RECORDED_REFS);
        self.record.api().refs = refs.map(|update| label(&update.name)).collect();
        if let Some(feature) = push.unsupported {
            let reason = format_args!("valetkey relays no {feature}");
            return Err((None, Refusal::forbidden("operations", reason)));
        }
        let changes = push.updates.iter().enumerate().map(|(position, update)| {
            RefCall::of(&update.name, update.is_deleted)
                .map_err(|cause| (Some(position), Refusal::of_ref(&update.name, cause)))
        });
        let changes: Vec<_> = changes.collect::<Result<_, _>>()?;
        loop {
            let api = self.api.clone();
            let verdicts = api.verdicts(&self.principal.agent);
            let verdicts = verdicts.map_err(|rule| (None, Refusal::api_is_off(rule)))?;
            // Before a large push, git sends one without refs to see whether it may.
            let ask = self.admit_git(verdicts, repository, &changes).await;
            let ask = ask.map_err(|(at, refusal)| (Some(at / repository.len()), refusal))?;
            let Some(ask) = ask else { return Ok(()) };
            // The ids fix what each ref will hold, so the pack need not be read.
            let shown = Object::default().with("repository", request.parsed.repository);
            let shown = shown.with("refs", Json::of(&push.updates));
            let notice = self.push_notice.take().filter(|_| push.wants_side_band);
            self.approve(ask, request.head, shown, notice)
                .await
                .map_err(|refusal| (None, refusal))?;
        }
    }

    /// Admits one call for each of `changes`, or one of `fetch` if there are none.
    async fn admit_git(
        &mut self,
        verdicts: &[Verdict],
        repository: &[Object],
        changes: &[RefCall<'_>],
    ) -> Result<Option<Ask>, (usize, Refusal)> {
        let (api, mut calls) = (self.api.clone(), Vec::new());
        let each = changes.iter().map(Some).chain(changes.is_empty().then_some(None));
        for change in each {
            let operation = change.map_or(FETCH, |change| change.operation);
            for (position, mut arguments) in repository.iter().cloned().enumerate() {
                change.inspect(|it| arguments.set(it.argument, it.value));
                let call = OperationCall::built_in(&api.operations, verdicts, operation, arguments);
                calls.push(OperationCall { is_repeat: position > 0, ..call });
            }
        }
        self.admit(&calls).await
    }
}

impl GitRequest<'_> {
    /// Refuses all but what git sends: another request to such a path could reach another part of the
    /// server. Returns the arguments for each name of the repository.
    fn check(&self) -> Result<Vec<Object>, Refusal> {
        let (method, query) = (&self.head.method, self.head.uri.query());
        let posts = |kind: &str| {
            let types = self.head.headers.get_all(CONTENT_TYPE);
            method == Method::POST && query.is_none() && types.iter().eq([kind])
        };
        let is_git = match self.parsed.service {
            Service::ListRefs => {
                method == Method::GET
                    && matches!(query, Some("service=git-upload-pack" | "service=git-receive-pack"))
            }
            Service::UploadPack => posts("application/x-git-upload-pack-request"),
            Service::ReceivePack => posts("application/x-git-receive-pack-request"),
            Service::Lfs => {
                let reason =
                    "Git LFS is not relayed; GIT_LFS_SKIP_SMUDGE=1 checks out without its files";
                return Err(Refusal::forbidden("operations", reason).worded(report::lfs_refused));
            }
        };
        let expected = self.forge.repository_arguments();
        let arguments = |name: &str| -> Option<Object> {
            let values: Vec<_> = match self.forge {
                Forge::Any => vec![name],
                Forge::GitHub => name.split('/').collect(),
            };
            let pairs = expected.iter().zip(&values).map(|(name, it)| (*name, Json::from(*it)));
            (values.len() == expected.len()).then(|| pairs.collect())
        };
        let names = self.parsed.names().filter(|_| is_git);
        names.and_then(|names| names.map(arguments).collect()).ok_or_else(not_git)
    }
}

pub fn not_git() -> Refusal {
    Refusal::forbidden("operations", "it is no request of git's smart HTTP to a repository")
}

fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, format!("valetkey cannot read this push: {cause}"))
}
