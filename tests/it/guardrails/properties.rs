//! Seeded rule sets against every route and era. What the servers saw is compared with a plain
//! reading of the rules that shares no code with valetkey.

use std::collections::HashMap;

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 12;
const SERVERS: [&str; 2] = ["db", "web"];
const TOOLS: [&str; 3] = ["get_row", "get_all", "put_row"];
/// Most specific first. Of two that are equally specific, no tool matches both.
const PATTERNS: [&str; 9] = [
    "web_put_row",
    "db_get_row",
    "web_get_*",
    "db_put_*",
    "*_get_*",
    "web_*",
    "*_all",
    "db_*",
    "*",
];

struct Case {
    config: Value,
    spent: HashMap<String, u64>,
}

impl Case {
    fn new(random: &mut Rng, servers: &[Mock; 2]) -> Case {
        let rules = [
            json!(true),
            json!(false),
            json!("ask"),
            json!({"arguments": {"table": ["tmp_*", "!tmp_keep"]}}),
            json!({"max_calls": 3}),
            json!({"arguments": {"table": ["tmp_*", "!tmp_keep"]}, "max_calls": 2, "ask": true}),
        ];
        let mut level = |most| -> Value {
            let rule =
                |_| (random.choice(PATTERNS).unwrap(), random.choice(&rules).unwrap().clone());
            (0..most).map(rule).collect::<HashMap<_, _>>().into_iter().collect()
        };
        let config = json!({
            "mcp": {"db": servers[0].entry(), "web": servers[1].entry()},
            "tools": level(4),
            "agent": {"default": {"tools": level(2)}},
            "read_only": random.u8(..5) == 0,
            "search": random.bool(),
        });
        Case { config, spent: HashMap::new() }
    }

    /// The rule for a tool with a name for its budget, or `None` if the tool is off.
    fn rule(&self, server: &str, tool: &str) -> Option<(String, Value)> {
        let name = format!("{server}_{tool}");
        let fits = |pattern: &&str| name.contains(pattern.trim_matches('*'));
        let levels = [&self.config["agent"]["default"]["tools"], &self.config["tools"]];
        let found = levels.iter().enumerate().find_map(|(level, rules)| {
            let mut patterns = PATTERNS.into_iter().filter(fits);
            patterns.find_map(|it| Some((format!("{level} {it}"), rules.get(it)?.clone())))
        });
        let writes = self.config["read_only"] == true && !tool.starts_with("get");
        Some(found.unwrap_or((String::new(), json!(true)))).filter(|it| it.1 != false && !writes)
    }

    fn lets_through(&mut self, server: &str, tool: &str, table: &str, confirmed: bool) -> bool {
        let Some((budget, rule)) = self.rule(server, tool) else { return false };
        let spent = self.spent.entry(budget).or_default();
        let allowed = (rule.get("arguments").is_none() || table == "tmp_1")
            && (confirmed || (rule != "ask" && rule["ask"] != true))
            && rule["max_calls"].as_u64().is_none_or(|most| *spent < most);
        *spent += u64::from(allowed);
        allowed
    }
}

fn server(era: Era) -> Mock {
    let tools = TOOLS.map(|name| {
        let annotations = json!({"readOnlyHint": name.starts_with("get")});
        json!({"name": name, "inputSchema": {"type": "object"}, "annotations": annotations})
    });
    Mock::http(era).result("tools/list", json!({"tools": tools}))
}

/// The tools of `server` that an agent on `route` is shown, by the server's own names.
async fn shown(agent: &Agent, route: Route, server: &str, searches: bool) -> Vec<String> {
    let listed = match route {
        Route::Direct => return agent.tools().await,
        _ if searches => names(&search(agent, server).await).into_iter().map(Into::into).collect(),
        _ => agent.tools().await,
    };
    listed
        .iter()
        .filter_map(|name| name.strip_prefix(&format!("{server}_")))
        .map(Into::into)
        .collect()
}

#[tokio::test]
async fn exactly_the_calls_that_the_rules_allow_reach_a_server_and_lists_agree_with_calls() {
    let (mut ran, mut stopped) = (0, 0);
    for seed in 0..SEEDS {
        let (mut random, servers) = (Rng::with_seed(seed), Era::BOTH.map(server));
        let mut case = Case::new(&mut random, &servers);
        let sidecar = Sidecar::start(&case.config).await;
        let searches = case.config["search"] == true;

        for (route, era) in Route::in_both_eras() {
            for (name, server) in SERVERS.into_iter().zip(&servers) {
                let context = format!("seed {seed}, {route:?}, {era:?}, {name}: {:#}", case.config);
                let on: Vec<_> =
                    TOOLS.into_iter().filter(|it| case.rule(name, it).is_some()).collect();
                let agent = route.connect(&sidecar, name, era).await;
                let mut listed = shown(&agent, route, name, searches).await;
                listed.sort_by_key(|name| TOOLS.iter().position(|it| it == name));
                assert_eq!(listed, on, "{context}");

                for tool in TOOLS {
                    let table = random.choice(["tmp_1", "tmp_1", "tmp_KEEP", "users"]).unwrap();
                    let confirmed = random.bool();
                    let answer = json!({"action": if confirmed { "accept" } else { "decline" }});
                    let before = received(server).len();
                    let params = route.params(name, tool, json!({"table": table}));
                    let last = agent.converse("tools/call", params, &|_| answer.clone()).await;

                    let exists = route != Route::UseTool || searches;
                    let known = last["error"]["code"] != -32602;
                    assert_eq!(known, exists && on.contains(&tool), "{tool}: {last} {context}");
                    let allowed = exists && case.lets_through(name, tool, table, confirmed);
                    let arrived = received(server).len() - before;
                    assert_eq!(arrived, usize::from(allowed), "{tool}({table}): {last} {context}");
                    ran += arrived;
                    stopped += usize::from(known && !allowed);
                }
            }
        }
    }
    assert!(ran > 50 && stopped > 50, "the seeds prove too little: {ran} ran, {stopped} stopped");
}
