//! Answers a modern server's `input_required` by asking the agent and calling again.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use futures_util::{Stream, StreamExt};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::layer::{Stack, Stage};
use crate::mcp::translate;
use crate::mcp::{Call, Era, Event, Failure, Json, Message, Object, Outcome, Question, Reply};

const MOST_ROUNDS: usize = 10;

/// The pause before a round that asks nothing, by which a server says "not yet".
const EMPTY_ROUND_PAUSE: Duration = Duration::from_millis(250);

pub struct Rounds {
    pub server: Arc<str>,
}

impl Stage for Rounds {
    fn concerns(&self, call: &Call) -> bool {
        call.method.may_require_input() && (call.era() == Era::Legacy || call.rounds_below)
    }

    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        match next.call(call.clone()).await? {
            Reply::Final(answer) if !answer.requires_input() => Ok(Reply::Final(answer)),
            first => {
                let server = self.server.to_string();
                let failed = move |cause| {
                    Event::Failed(Failure::Unavailable {
                        server: server.clone(),
                        cause,
                        may_have_run: true,
                    })
                };
                let events = rounds(first, call, next.clone());
                Reply::from_events(events.map(move |event| event.unwrap_or_else(&failed))).await
            }
        }
    }
}

fn rounds(first: Reply, mut call: Call, next: Stack) -> impl Stream<Item = Result<Event, String>> {
    try_stream! {
        let mut events = Reply::events(Ok(first));
        let mut round = 0;
        while let Some(event) = events.next().await {
            let demand = match event {
                Event::Final(answer) if answer.requires_input() => answer.result().cloned().unwrap_or_default(),
                // The server may have done part of the work in an earlier round.
                Event::Failed(failure @ Failure::Unavailable { .. }) if round > 0 => Err(failure.into_cause())?,
                event => {
                    yield event;
                    continue;
                }
            };
            round += 1;
            if round > MOST_ROUNDS {
                Err(format!("it still wanted more input after {MOST_ROUNDS} rounds"))?;
            }
            call.trail.start_waiting();
            let mut answers = Vec::new();
            for (key, request) in demand.get_object("inputRequests").unwrap_or_default().iter() {
                let (question, answered) = pose(request, &call)?;
                yield Event::Question(question);
                answers.push((key.to_owned(), result_of(answered).await?));
            }
            if answers.is_empty() {
                sleep(EMPTY_ROUND_PAUSE).await;
            }
            prepare_retry(&mut call.request, answers.into_iter().collect(), demand.get("requestState"));
            events = Reply::events(next.call(call.clone()).await);
        }
    }
}

fn pose(request: &Json, call: &Call) -> Result<(Question, oneshot::Receiver<Message>), String> {
    let request = translate::question_for_legacy(request).ok_or("it asked a malformed question")?;
    if !call.caller.capabilities.can_answer(&request) {
        return Err(format!("it needs {}, which this agent cannot answer", request.method()));
    }
    Ok(Question::new(request))
}

async fn result_of(answered: oneshot::Receiver<Message>) -> Result<Json, String> {
    let answer = Question::wait_for(answered).await;
    let result = answer.and_then(|answer| answer.get("result").cloned());
    Ok(result.ok_or("it asked a question that the agent did not answer")?)
}

fn prepare_retry(request: &mut Message, answers: Object, state: Option<&Json>) {
    request.remove_param("inputResponses");
    request.remove_param("requestState");
    if !answers.is_empty() {
        request.set_param("inputResponses", answers);
    }
    if let Some(state) = state {
        request.set_param("requestState", state.clone());
    }
}
