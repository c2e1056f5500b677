//! From layers to one [`Config`].
//!
//! The highest layer that defines a server defines it whole. The operator's rules add up, and
//! everyone else's become restrictions, which can only take away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::error::Error;
use super::inventory::{Listing, State};
use super::layer::{Definition, Entry, Layer};
use super::source::{Program, Scope, Source};
use super::suggested::{SUGGESTED, Suggestion};
use super::{Config, Server};
use crate::policy::{Options, Policy, Restriction, RestrictionKind, Rule, Rules, ServerRules};

/// An entry, with its layer and that layer's rank.
#[derive(Clone, Copy)]
struct Placed<'a> {
    rank: usize,
    source: &'a Source,
    entry: &'a Entry,
}

#[derive(Default)]
struct Merger {
    config: Config,
    rules: Rules,
    restrictions: Vec<Restriction>,
}

/// `layers` go from the lowest to the highest.
pub(super) fn merge(layers: &[Layer]) -> Result<Config, Error> {
    let trusted = || layers.iter().enumerate().filter(|(_, layer)| layer.trusted);
    let mut by_name = BTreeMap::<&str, Vec<Placed>>::new();
    for (rank, Layer { source, entries, .. }) in trusted() {
        for entry in entries {
            by_name.entry(&entry.name).or_default().push(Placed { rank, source, entry });
        }
    }

    let mut merger = Merger::default();
    for (name, entries) in by_name {
        merger.add_server(name, &entries)?;
    }
    for (rank, layer) in trusted() {
        merger.add_agents(layer);
        merger.add_rules(rank, layer);
    }
    merger.list_the_rest(layers);
    Ok(merger.finish())
}

impl Merger {
    fn add_server(&mut self, name: &str, entries: &[Placed]) -> Result<(), Error> {
        // The page's document is the highest, but it may not replace a server.
        let definitions = entries.iter().filter(|it| it.entry.defines());
        let chosen = definitions.clone().max_by_key(|it| (it.source.scope != Scope::Page, it.rank));
        let enabling = entries.iter().rfind(|it| it.entry.enabled == Some(true));
        let suggestion = Suggestion::named(name).filter(|_| chosen.is_none());
        let Some(&definer) = chosen.or(suggestion.and(enabling)) else {
            return Self::check_undefined(entries, suggestion.is_some());
        };
        let shadowed = definitions.filter(|it| it.rank != definer.rank);
        if shadowed.clone().any(|it| it.source.scope == Scope::Page) {
            let place = &definer.entry.origin;
            self.warn(format!("the Connectors page's {name} is ignored, since {place} defines it"));
        }

        let counting: Vec<_> = entries.iter().filter(|it| it.counts_beside(definer)).collect();
        let users = |it: &Placed| {
            it.entry.defines() && matches!(it.source.scope, Scope::Given | Scope::User)
        };
        let guest = !entries.iter().any(users) && !definer.source.is_operators();
        let mut rules = ServerRules { guest, ..ServerRules::default() };
        let mut server = suggestion.map(Suggestion::server).or(definer.entry.server().cloned());
        for placed @ Placed { rank, source, entry } in counting.iter().copied() {
            if source.is_operators() {
                rules.agents = entry.agents.clone().or(rules.agents);
                rules.tools.extend(ranked(&entry.tools, *rank));
            }
            let only_this =
                |it: &Restriction| Restriction { servers: Some(vec![name.into()]), ..it.clone() };
            self.restrictions.extend(entry.restrictions.iter().map(only_this));
            if *rank == definer.rank || !entry.defines() {
                placed.adjust(&mut rules, server.as_mut(), definer);
            }
        }

        let refusal = counting.iter().find_map(|it| match &it.entry.definition {
            Definition::Refused(cause) => Some(cause.clone()),
            _ => None,
        });
        let state = match refusal {
            _ if rules.disabled => State::Disabled,
            Some(cause) => State::Refused(cause),
            None => State::Enabled,
        };
        self.rules.servers.insert(name.to_owned(), rules);
        self.config.inventory.push(Listing {
            state,
            server: server
                .map(|it| Arc::new(Server { origin: definer.entry.origin.clone(), ..it })),
            shadows: shadowed.rev().map(|it| Listing::of(it.entry, it.source)).collect(),
            ..Listing::of(definer.entry, definer.source)
        });
        Ok(())
    }

    /// A found file may adjust a server that only some projects have. A given file has no such excuse.
    fn check_undefined(entries: &[Placed], is_suggested: bool) -> Result<(), Error> {
        let stray = entries.iter().find(|it| {
            it.source.is_operators()
                && it.source.scope == Scope::Given
                && it.entry.enabled != Some(false)
        });
        match stray.filter(|_| !is_suggested) {
            Some(Placed { entry: Entry { name, origin, .. }, .. }) => Err(Error::at(
                origin,
                format!("no file defines the server `{name}`; add its `url` or `command`"),
            )),
            None => Ok(()),
        }
    }

    fn add_agents(&mut self, layer: &Layer) {
        for (name, agent) in &layer.agents {
            if !layer.source.is_operators() && (agent.key.is_some() || agent.identity.is_some()) {
                let place = &layer.source.label;
                self.warn(format!(
                    "{place} may not set the key or identity of {name}; it is ignored"
                ));
            }
            if layer.source.scope == Scope::Page {
                continue;
            }
            let merged = self.config.agents.entry(name.clone()).or_default();
            if layer.source.is_operators() {
                merged.key = agent.key.clone().or(merged.key.take());
                merged.identity = agent.identity.clone().or(merged.identity.take());
            }
        }
    }

    fn add_rules(&mut self, rank: usize, layer: &Layer) {
        let Layer { source, rules, .. } = layer;
        if source.program != Program::Valetkey {
            // A found file's limits reach the servers that its program supplies.
            let supplied =
                self.config.inventory.iter().filter(|it| it.source.program == source.program);
            let supplied: Vec<_> = supplied.map(|listing| listing.name.clone()).collect();
            let servers = (source.scope != Scope::Given).then_some(supplied);
            let reach = |it: &Restriction| Restriction { servers: servers.clone(), ..it.clone() };
            self.restrictions.extend(layer.restrictions.iter().map(reach));
            return;
        }

        let is_operators = source.is_operators();
        overlay(&mut self.rules.options, rules.options, is_operators);
        for (name, agent) in &rules.agents {
            let merged = self.rules.agents.entry(name.clone()).or_default();
            overlay(&mut merged.options, agent.options, is_operators);
            if is_operators {
                merged.mcps = agent.mcps.clone().or(merged.mcps.take());
                merged.tools.extend(ranked(&agent.tools, rank));
            }
        }
        if is_operators {
            self.rules.tools.extend(ranked(&rules.tools, rank));
            self.rules.disabled_mcps.extend_from_slice(&rules.disabled_mcps);
        } else {
            let own = |Entry { name, agents, tools, .. }: &Entry| {
                (
                    name.clone(),
                    ServerRules {
                        agents: agents.clone(),
                        tools: tools.clone(),
                        ..Default::default()
                    },
                )
            };
            let rules = Rules { servers: layer.entries.iter().map(own).collect(), ..rules.clone() };
            let kind = RestrictionKind::Rules(rules);
            self.restrictions.push(Restriction {
                source: source.label.clone(),
                servers: None,
                kind,
            });
        }
    }

    fn list_the_rest(&mut self, layers: &[Layer]) {
        for layer in layers.iter().rev().filter(|layer| !layer.trusted) {
            let defined = layer.entries.iter().filter(|entry| entry.defines());
            let untrusted =
                |entry| Listing { state: State::Untrusted, ..Listing::of(entry, &layer.source) };
            self.config.inventory.extend(defined.map(untrusted));
        }
        let unused = SUGGESTED.into_iter().filter(|it| !self.rules.servers.contains_key(it.name));
        self.config.inventory.extend(unused.map(Listing::suggested));
    }

    fn finish(mut self) -> Config {
        let listed_as_off = self.disabled_by_lists();
        for listing in &mut self.config.inventory {
            if listed_as_off.contains(&listing.name) && listing.is_defined() {
                listing.state = State::Disabled;
            }
            match (&listing.state, &listing.server) {
                (State::Enabled, Some(server)) => {
                    self.config.servers.insert(listing.name.clone(), server.clone());
                }
                (State::Refused(cause), _) => {
                    self.config.warnings.push(format!("{} is not used: {cause}", listing.name));
                    self.rules.servers.entry(listing.name.clone()).or_default().disabled = true;
                }
                _ => {}
            }
        }
        Config { policy: Arc::new(Policy::new(self.rules, self.restrictions)), ..self.config }
    }

    /// The servers that a `disabled_mcps` list names, asked of a policy that holds nothing else.
    fn disabled_by_lists(&self) -> BTreeSet<String> {
        let list_of = |rules: &Rules| Rules {
            disabled_mcps: rules.disabled_mcps.clone(),
            ..Rules::default()
        };
        let restrictions = self.restrictions.iter().filter_map(|it| match &it.kind {
            RestrictionKind::Rules(rules) => {
                Some(Restriction { kind: RestrictionKind::Rules(list_of(rules)), ..it.clone() })
            }
            _ => None,
        });
        let names = self.rules.servers.keys().cloned();
        let servers = names.clone().map(|name| (name, ServerRules::default())).collect();
        let policy = Policy::new(Rules { servers, ..list_of(&self.rules) }, restrictions.collect());
        names.filter(|name| !policy.server_access("", name).allows()).collect()
    }

    fn warn(&mut self, warning: String) {
        self.config.warnings.push(warning);
    }
}

impl Placed<'_> {
    /// Whether this entry has a say about the server that `definer` defines.
    fn counts_beside(&self, definer: Self) -> bool {
        let Source { program, scope, .. } = *self.source;
        match (scope, program) {
            _ if self.rank == definer.rank => true,
            (Scope::Given | Scope::Page, _) => !self.entry.defines(),
            // A project that replaces one of the user's servers does not shed the user's rules.
            (_, Program::Valetkey) => !self.entry.defines() || self.source.is_operators(),
            // Other programs merge their own files' entries, so the limits of each hold.
            _ => program == definer.source.program,
        }
    }

    fn adjust(&self, rules: &mut ServerRules, server: Option<&mut Server>, definer: Self) {
        let may_widen = self.rank == definer.rank || self.source.is_operators();
        match self.entry.enabled {
            Some(false) => rules.disabled = true,
            Some(true) if may_widen => rules.disabled = false,
            _ => {}
        }
        if let Some(server) = server.filter(|_| may_widen || self.source.scope != Scope::Page) {
            server.required = self.entry.required.unwrap_or(server.required);
            server.timeout = self.entry.timeout.unwrap_or(server.timeout);
        }
    }
}

fn ranked(rules: &[Rule], rank: usize) -> impl Iterator<Item = Rule> {
    rules.iter().map(move |rule| Rule { precedence: rank, ..rule.clone() })
}

/// `search` and `separator` allow nothing, so any of valetkey's files may set them.
fn overlay(options: &mut Options, higher: Options, is_operators: bool) {
    options.search = higher.search.or(options.search);
    options.separator = higher.separator.or(options.separator);
    options.read_only = higher.read_only.filter(|_| is_operators).or(options.read_only);
    options.resources = higher.resources.filter(|_| is_operators).or(options.resources);
}
