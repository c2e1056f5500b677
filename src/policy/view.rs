//! The rules as one agent meets them at each server.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::glob::{Glob, GlobList};
use super::pattern::Pattern;
use super::rules::{AgentRules, Options, Restriction, RestrictionKind, Rule, Rules, Separator};
use super::table::{Candidate, Table};
use super::verdict::{Access, Verdict};

#[derive(Debug)]
pub(super) struct AgentView {
    pub separator: Separator,
    pub search: bool,
    servers: HashMap<String, ServerView>,
}

#[derive(Debug, Default)]
pub(super) struct ServerView {
    /// The server, or the agent's `mcps` list, shuts the agent out.
    shut: Option<Verdict>,
    /// Checked at each decision, because one view serves all agents without rules of their own.
    agent_lists: Vec<(GlobList, Verdict)>,
    restrictions: Vec<Table>,
    tools: Table,
    read_only: Option<Verdict>,
    no_resources: Option<Verdict>,
    /// The tables leave no tool.
    emptied: Option<Verdict>,
}

/// What a [`ServerView`] is built for.
#[derive(Clone, Copy)]
struct Subject<'a> {
    agent: Option<&'a String>,
    server: &'a str,
    operator: &'a Rules,
}

impl AgentView {
    /// `None` stands for any agent that has no rules of its own.
    pub fn new(agent: Option<&String>, operator: &Rules, restrictions: &[Restriction]) -> Self {
        let servers = by_server(restrictions, operator).into_iter().map(|(server, reaching)| {
            (server.clone(), ServerView::new(Subject { agent, server, operator }, &reaching))
        });
        let own = agent.and_then(|name| operator.agents.get(name));
        let own = own.map_or_else(Options::default, |rules| rules.options);
        Self {
            separator: own.separator.or(operator.options.separator).unwrap_or_default(),
            search: own.search.or(operator.options.search).unwrap_or_default(),
            servers: servers.collect(),
        }
    }

    /// The agent's view of `server`, or the verdict that keeps it from the whole server.
    pub fn server(&self, agent: &str, server: &str) -> Result<&ServerView, &Verdict> {
        static UNKNOWN: LazyLock<Verdict> = LazyLock::new(|| Verdict::off("unknown server"));
        let view = self.servers.get(server).ok_or_else(|| &*UNKNOWN)?;
        let unlisted = view.agent_lists.iter().find(|(list, _)| !list.contains(agent));
        view.shut.as_ref().or(unlisted.map(|(_, verdict)| verdict)).map_or(Ok(view), Err)
    }
}

impl ServerView {
    pub fn access(&self) -> Verdict {
        self.emptied.clone().unwrap_or_else(Verdict::by_default)
    }

    pub fn resource_access(&self) -> Verdict {
        self.no_resources.clone().unwrap_or_else(|| self.access())
    }

    pub fn decide(&self, tool: &str, read_only_hint: bool) -> Verdict {
        let mut restricted = Verdict::by_default();
        for verdict in self.restrictions.iter().filter_map(|table| table.decide(tool)) {
            restricted = restricted.and(&verdict);
        }
        if !restricted.allows() {
            return restricted;
        }
        let verdict = self.tools.decide(tool).unwrap_or_else(Verdict::by_default).and(&restricted);
        match &self.read_only {
            Some(read_only) if !read_only_hint => verdict.and(read_only),
            _ => verdict,
        }
    }

    fn new(subject: Subject, restrictions: &[&Restriction]) -> Self {
        let mut view = Self::default();
        view.tools = view.apply(subject, subject.operator, "");
        for Restriction { source, kind, .. } in restrictions {
            let table = match kind {
                RestrictionKind::Only(tools) => only(tools, source),
                RestrictionKind::Except(tools) => except(tools, source),
                RestrictionKind::OpenCode { tools, agents } => {
                    let own = subject.agent.and_then(|name| agents.get(name));
                    last_match(subject, tools.iter().chain(own.into_iter().flatten()), source)
                }
                RestrictionKind::Rules(rules) => view.apply(subject, rules, &format!("{source}: ")),
            };
            view.restrictions.push(table);
        }
        view.emptied = view.find_emptying_rule();
        view
    }

    /// Takes in what `rules` say of the whole server, and returns what they say of its tools.
    fn apply(&mut self, subject: Subject, rules: &Rules, prefix: &str) -> Table {
        let server = subject.server;
        let off = |name: &str| Verdict::off(format!("{prefix}{name}"));
        let entry = rules.servers.get(server);
        let agent = subject.agent_in(rules);

        if entry.is_some_and(|entry| entry.disabled) {
            self.shut.get_or_insert(off(&format!("mcp.{server}.enabled")));
        }
        if rules.disabled_mcps.iter().any(|name| Glob::new(name).matches(server)) {
            self.shut.get_or_insert(off("disabled_mcps"));
        }
        if let Some(agents) = entry.and_then(|entry| entry.agents.as_ref()) {
            self.agent_lists.push((GlobList::new(agents), off(&format!("mcp.{server}.agents"))));
        }
        if let Some((name, AgentRules { mcps: Some(mcps), .. })) = agent
            && !GlobList::new(mcps).contains(server)
        {
            self.shut.get_or_insert(off(&format!("agent.{name}.mcps")));
        }
        let off_if = |option: &str, takes_away: fn(&Options) -> Option<bool>| match agent
            .and_then(|(name, own)| Some((name, takes_away(&own.options)?)))
        {
            Some((name, own)) => own.then(|| off(&format!("agent.{name}.{option}"))),
            None => takes_away(&rules.options)?.then(|| off(option)),
        };
        self.read_only = self.read_only.take().or(off_if("read_only", |it| it.read_only));
        self.no_resources =
            self.no_resources.take().or(off_if("resources", |it| it.resources.map(|on| !on)));

        most_specific(subject, rules, prefix)
    }

    /// Finds a table that turns every tool off, and whose exceptions are each off for another reason.
    fn find_emptying_rule(&self) -> Option<Verdict> {
        self.restrictions.iter().chain([&self.tools]).find_map(|table| {
            let (verdict, exceptions) = table.closure()?;
            let is_off = |glob: &Glob| {
                table.names_one_tool(glob) && !self.decide(glob.as_str(), true).allows()
            };
            exceptions.into_iter().all(is_off).then(|| verdict.clone())
        })
    }
}

impl<'a> Subject<'a> {
    fn agent_in(&self, rules: &'a Rules) -> Option<(&'a String, &'a AgentRules)> {
        rules.agents.get_key_value(self.agent?)
    }
}

/// Each server with the restrictions that reach it. Most reach one, so asking each of them about
/// each server would take quadratic time.
fn by_server<'a>(
    restrictions: &'a [Restriction],
    operator: &'a Rules,
) -> HashMap<&'a String, Vec<&'a Restriction>> {
    let mut servers: HashMap<_, _> = operator.servers.keys().map(|it| (it, Vec::new())).collect();
    for restriction in restrictions {
        let Some(reached) = &restriction.servers else {
            servers.values_mut().for_each(|reaching| reaching.push(restriction));
            continue;
        };
        for name in reached {
            servers.entry(name).and_modify(|reaching| reaching.push(restriction));
        }
    }
    servers
}

/// valetkey's own order: the agent's patterns, then the global ones with the server's.
fn most_specific(subject: Subject, rules: &Rules, prefix: &str) -> Table {
    let Subject { server, operator, .. } = subject;
    let candidate = |rule: &Rule, pattern, section: &str| Candidate {
        pattern,
        verdict: Verdict::of(rule, &format!("{prefix}{section}")),
        precedence: rule.precedence,
    };
    let level = |rules: &[Rule], section: &str| -> Vec<Candidate> {
        let place = |rule| Some(candidate(rule, Pattern::full(rule, server, operator)?, section));
        rules.iter().filter_map(place).collect()
    };

    let mut table = Table::default();
    if let Some((name, own)) = subject.agent_in(rules) {
        table.push_by_specificity(level(&own.tools, &format!("agent.{name}.tools")));
    }
    let mut shared = level(&rules.tools, "tools");
    for rule in rules.servers.get(server).iter().flat_map(|entry| &entry.tools) {
        let pattern = Pattern::own(&rule.pattern, server);
        shared.push(candidate(rule, pattern, &format!("mcp.{server}.tools")));
    }
    table.push_by_specificity(shared);
    table
}

fn last_match<'a>(
    subject: Subject,
    rules: impl DoubleEndedIterator<Item = &'a Rule>,
    source: &str,
) -> Table {
    let asks_itself = subject.agent_in(subject.operator).is_some_and(|(_, own)| own.asks_itself);
    let mut table = Table::for_opencode();
    for rule in rules.rev() {
        let mut verdict = Verdict::of(rule, source);
        if asks_itself && verdict.access == Access::Ask {
            verdict.access = Access::On;
        }
        table.push(Glob::new(&rule.pattern).after(&format!("{}_", subject.server)), verdict);
    }
    table
}

fn only(tools: &[String], source: &str) -> Table {
    let mut table = Table::default();
    table.push(tools.iter().map(|tool| Glob::new(tool)).collect(), Verdict::by_default());
    table.push(vec![Glob::new("*")], Verdict::off(source));
    table
}

fn except(tools: &[String], source: &str) -> Table {
    let mut table = Table::default();
    table.push(tools.iter().map(|tool| Glob::new(tool)).collect(), Verdict::off(source));
    table
}
