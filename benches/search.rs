//! How often `search_tool` finds the right tool among those of real servers, and the context it saves.
//!
//! `benches/search/run` installs the servers and runs this. It fails below [`GOAL_PERCENT`].

// The tests' harness, of which this needs only a part.
#[allow(clippy::unwrap_used, dead_code, unused_imports)]
#[path = "../tests/it"]
mod it {
    pub mod harness;
}

use serde_json::{Value, json};

use self::it::harness::peers::{installed, node};
use self::it::harness::{self, Agent, Era, Home, eventually, text};

const GOAL_PERCENT: usize = 90;
const QUERIES: &str = include_str!("search/queries.tsv");

#[tokio::main]
async fn main() {
    let home = Home::new();
    let npm = |name| json!([node(), installed("search/node_modules/.bin").join(name)]);
    let pypi = |name| json!([installed("search/venv/bin").join(name)]);
    let commands = [
        ("context7", npm("context7-mcp")),
        ("fetch", pypi("mcp-server-fetch")),
        ("files", npm("mcp-server-filesystem")),
        ("git", pypi("mcp-server-git")),
        ("github", npm("mcp-server-github")),
        ("memory", npm("mcp-server-memory")),
        ("notion", npm("notion-mcp-server")),
        ("playwright", npm("playwright-mcp")),
        ("time", pypi("mcp-server-time")),
    ];
    let entry = |command| json!({"type": "local", "command": command, "required": true});
    let servers: Value = commands.iter().map(|(name, command)| (*name, entry(command))).collect();
    let config = json!({"mcp": servers, "agent": {"searcher": {"search": true}}});
    let mut sidecar = home.config(config).env("VALETKEY_AGENTS", "default,searcher").serve().await;

    let mut agents = Vec::new();
    for name in ["default", "searcher"] {
        // A merged list would go on without a server that is slow to start.
        for (server, _) in &commands {
            let direct = sidecar.connect(name, &format!("/mcp/{server}"), Era::Legacy).await;
            eventually(server, async || !direct.tools().await.is_empty()).await;
        }
        agents.push(sidecar.connect(name, "/mcp", Era::Legacy).await);
    }
    let percent = report(&agents[0], &agents[1]).await;
    sidecar.stop().await.success();
    assert!(percent >= GOAL_PERCENT, "the goal is {GOAL_PERCENT}%");
}

/// Prints the figures, and returns how many queries in a hundred found their tool.
async fn report(plain: &Agent, searcher: &Agent) -> usize {
    let tools = plain.tools().await;
    let (mut ranks, mut result_bytes) = (Vec::new(), Vec::new());
    for line in QUERIES.lines().filter(|line| !line.starts_with('#')) {
        let (query, wanted) = line.split_once('\t').expect("a query, a tab and a tool");
        assert!(tools.iter().any(|tool| tool == wanted), "no server lists {wanted}");
        let result = searcher.call("search_tool", json!({"query": query})).await;
        let found: Value = serde_json::from_str(text(&result)).expect("JSON");
        let found = found["tools"].as_array().expect("a list of tools");
        let rank = found.iter().position(|tool| tool["name"] == wanted);
        if rank.is_none() {
            println!("missed: {query} ({wanted})");
        }
        ranks.push(rank);
        result_bytes.push(text(&result).len());
    }

    let within = |places| ranks.iter().flatten().filter(|rank| **rank < places).count();
    let list_bytes = async |agent: &Agent| {
        agent.result("tools/list", json!({})).await["tools"].to_string().len()
    };
    result_bytes.sort_unstable();
    println!("{} tools, {} queries", tools.len(), ranks.len());
    println!("right tool first:          {}", within(1));
    println!("right tool in first five:  {}", within(5));
    println!("bytes of the whole list:   {}", list_bytes(plain).await);
    println!("bytes of the two tools:    {}", list_bytes(searcher).await);
    println!("bytes of a result, median: {}", result_bytes[result_bytes.len() / 2]);
    100 * within(5) / ranks.len()
}
