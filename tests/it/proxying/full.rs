//! The soak: mixed load while servers are killed, stalled and restarted.
//!
//! `SOAK_SECONDS` sets its length, which is ten minutes otherwise.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Map, json};
use tokio::time::sleep;

use super::{MIB, Pending, cancel, failure};
use crate::harness::{Agent, Answer, Era, Mock, Sidecar, eventually, text};

const CALLERS: u64 = 16;
const SERVERS: [&str; 5] = ["old", "new", "sse", "oldpipe", "newpipe"];

struct Soak {
    servers: [Mock; 5],
    sidecar: Sidecar,
    next_ticket: Cell<u64>,
    /// The tickets of the calls that a server carried out.
    ran: RefCell<HashSet<u64>>,
    /// The tickets of the calls that were said not to have run.
    said_not_to_have_run: RefCell<Vec<u64>>,
    answered: Cell<u64>,
}

#[derive(Debug)]
struct Holdings {
    memory: usize,
    tasks: f64,
    open_files: f64,
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn under_faults_no_reply_goes_astray_no_call_runs_twice_and_nothing_leaks() {
    let seconds = std::env::var("SOAK_SECONDS").map_or(600, |seconds| seconds.parse().unwrap());
    let soak = Soak::start().await;

    // The first stretch fills the caches and the allocator.
    soak.run(Duration::from_secs(seconds / 5)).await;
    let before = soak.holdings_at_rest().await;
    soak.run(Duration::from_secs(seconds - seconds / 5)).await;
    let after = soak.holdings_at_rest().await;

    let (calls, answered) = (soak.next_ticket.get(), soak.answered.get());
    println!("{calls} calls, {answered} answered\nbefore: {before:?}\nafter: {after:?}");
    assert!(answered > calls / 4 && answered < calls);
    let ran = soak.ran.take();
    assert_eq!(soak.said_not_to_have_run.take().iter().find(|it| ran.contains(it)), None);
    assert!(after.memory < before.memory + 8 * MIB);
    assert!(before.tasks > 0.0 && after.tasks <= before.tasks + 5.0);
    assert!(before.open_files > 0.0 && after.open_files <= before.open_files + 5.0);
    assert!(!soak.sidecar.logs().contains("panicked"));
}

impl Soak {
    async fn start() -> Soak {
        let servers = Mock::of_every_kind().map(|(_, server)| server);
        let entries = servers.iter().map(|server| server.entry_with(json!({"timeout": 2000})));
        let entries: Map<_, _> = SERVERS.map(String::from).into_iter().zip(entries).collect();
        Soak {
            sidecar: Sidecar::start(json!({"mcp": entries})).await,
            servers,
            next_ticket: Cell::default(),
            ran: RefCell::default(),
            said_not_to_have_run: RefCell::default(),
            answered: Cell::default(),
        }
    }

    async fn run(&self, length: Duration) {
        let end = Instant::now() + length;
        let callers = join_all((0..CALLERS).map(async |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let era = Era::BOTH[seed as usize % 2];
            while Instant::now() < end {
                // Like real agents, these leave without ending their sessions.
                let agent = self.sidecar.agent(era).await;
                let _listening = agent.listen(&[]).await;
                agent.tools().await;
                for _ in (0..100).take_while(|_| Instant::now() < end) {
                    self.call(&agent, &mut random).await;
                }
            }
        }));
        let faults = async {
            let mut random = fastrand::Rng::with_seed(0);
            while Instant::now() < end {
                self.disturb(random.usize(..SERVERS.len()), random.bool()).await;
                sleep(Duration::from_millis(500)).await;
                self.tally();
            }
        };
        tokio::join!(callers, faults);
        self.tally();
    }

    async fn call(&self, agent: &Agent, random: &mut fastrand::Rng) {
        let ticket = self.next_ticket.replace(self.next_ticket.get() + 1);
        let tool = format!("{}_echo", random.choice(SERVERS).unwrap());
        let size = if random.u8(..50) == 0 { 200_000 } else { 100 };
        let arguments = json!({"ticket": ticket, "padding": "x".repeat(size)});
        let call =
            Pending::start(agent, "tools/call", json!({"name": tool, "arguments": arguments}));
        if random.u8(..20) == 0 {
            sleep(Duration::from_millis(random.u64(..20))).await;
            return cancel(agent, call.id.clone(), call).await;
        }

        let result = call.result().await;
        if result["isError"].is_null() {
            assert!(result["structuredContent"] == arguments, "{ticket} got another's reply");
            self.answered.update(|count| count + 1);
        } else if failure(&result).contains("did not run") {
            self.said_not_to_have_run.borrow_mut().push(ticket);
        }
    }

    async fn disturb(&self, index: usize, stalls: bool) {
        let server = &self.servers[index];
        let outage = sleep(Duration::from_millis(300));
        if stalls {
            server.set_script(|seen| (seen.tool() == "echo").then_some(Answer::Silence));
            outage.await;
            server.set_script(|_| None);
        } else if SERVERS[index].ends_with("pipe") {
            server.kill();
        } else {
            server.site().stop().await;
            server.restart_as(server.era());
            outage.await;
            server.site().resume();
        }
    }

    fn tally(&self) {
        let runs = self.servers.iter().flat_map(Mock::take_runs);
        for ticket in runs.filter_map(|arguments| arguments["ticket"].as_u64()) {
            assert!(self.ran.borrow_mut().insert(ticket), "call {ticket} ran twice");
        }
    }

    /// Cuts the pooled connections, uses each server once more, and waits for the figures to settle.
    async fn holdings_at_rest(&self) -> Holdings {
        for server in &self.servers[..3] {
            server.site().stop().await;
            server.site().resume();
        }
        for era in Era::BOTH {
            let agent = self.sidecar.agent(era).await;
            for tool in SERVERS.map(|server| format!("{server}_echo")) {
                eventually(&tool, async || text(&agent.call(&tool, json!({})).await) == "ran echo")
                    .await;
            }
        }
        let metric = async |name| self.sidecar.metric(name, &[]).await;
        eventually("calls to end", async || metric("valetkey_calls_in_flight").await == 0.0).await;
        sleep(Duration::from_secs(3)).await;
        Holdings {
            memory: self.sidecar.memory(),
            tasks: metric("valetkey_tasks").await,
            open_files: metric("process_open_fds").await,
        }
    }
}
