//! The compiled tables against a slow, literal reading of `docs/rules.md`.

use std::cmp::Reverse;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::policy::glob::Glob;

/// One name starts another, and a tool of the first can be spelled like one of the second.
const SERVERS: [&str; 3] = ["a", "a_b", "b"];
const TOOLS: [&str; 8] = ["a", "b", "ab", "ba", "a_a", "a_b", "b_a", "b_b_a"];

fn matches(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['*', rest @ ..], _) => (0..=text.len()).any(|at| matches(rest, &text[at..])),
        ([wanted, rest @ ..], [found, text @ ..]) => {
            (*wanted == '?' || wanted == found) && matches(rest, text)
        }
        _ => false,
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    matches(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()))
}

fn by_the_book(rules: &Rules, server: &str, tool: &str) -> bool {
    let full = |rule: &Rule| {
        let (pattern, on) = (&rule.pattern, rule.effect == Effect::On);
        let starts = |name: &&str| {
            *name == pattern || {
                pattern.strip_prefix(name).is_some_and(|rest| rest.starts_with(['_', '*', '?']))
            }
        };
        let named = SERVERS.into_iter().filter(starts).max_by_key(|name| name.len());
        let pattern = if pattern == server { format!("{server}_*") } else { pattern.clone() };
        (!on || named.is_none_or(|name| name == server)).then_some((pattern, on))
    };
    let most_specific = |level: Vec<(String, bool)>| {
        let matching = level.into_iter().filter(|(it, _)| fits(it, &format!("{server}_{tool}")));
        matching.max_by_key(|(pattern, on)| {
            (pattern.replace(['*', '?'], "").len(), Reverse(pattern.matches('*').count()), !on)
        })
    };
    let own = rules.servers[server].tools.iter();
    let own = own.map(|rule| (format!("{server}_{}", rule.pattern), rule.effect == Effect::On));
    most_specific(rules.agents["x"].tools.iter().filter_map(full).collect())
        .or_else(|| most_specific(rules.tools.iter().filter_map(full).chain(own).collect()))
        .is_none_or(|(_, on)| on)
}

fn level() -> impl Strategy<Value = Vec<Rule>> {
    let rule = (r"[ab*]([ab*?]|_[ab*?]){0,2}", any::<bool>());
    vec(rule.prop_map(|(pattern, on)| Rule::new(pattern, on)), 0..6)
}

fn rule_set() -> impl Strategy<Value = Rules> {
    (level(), level(), level()).prop_map(|(global, of_agent, of_server)| {
        let mut rules = rules(&SERVERS, global);
        agent(&mut rules, "x").tools = of_agent;
        server(&mut rules, "a").tools = of_server;
        rules
    })
}

fn every_tool() -> impl Iterator<Item = (&'static str, &'static str)> {
    SERVERS.into_iter().flat_map(|server| TOOLS.map(|tool| (server, tool)))
}

fn decisions(policy: &Policy) -> Vec<Verdict> {
    every_tool().map(|(server, tool)| policy.decide("x", server, tool, false)).collect()
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_glob_matches_what_its_definition_says(
        [pattern, other] in ["[aé*?]{0,5}"; 2],
        [head, tail] in ["[aé]{0,3}"; 2],
    ) {
        let (glob, text) = (Glob::new(&pattern), format!("{head}{tail}"));
        let expected = fits(&pattern, &text);
        prop_assert_eq!(glob.matches(&text), expected);
        prop_assert_eq!(glob.after(&head).iter().any(|rest| rest.matches(&tail)), expected);
        prop_assert!(expected || !(glob.covers(&Glob::new(&other)) && fits(&other, &text)));
    }

    #[test]
    fn decisions_follow_the_documented_steps(rules in rule_set()) {
        let policy = Policy::new(rules.clone(), Vec::new());
        for (server, tool) in every_tool() {
            let on = policy.decide("x", server, tool, false).allows();
            prop_assert_eq!(on, by_the_book(&rules, server, tool), "{} {}", server, tool);
        }
    }

    #[test]
    fn order_within_a_file_means_nothing(mut rules in rule_set()) {
        let before = decisions(&Policy::new(rules.clone(), Vec::new()));
        rules.tools.reverse();
        agent(&mut rules, "x").tools.reverse();
        server(&mut rules, "a").tools.reverse();
        prop_assert_eq!(decisions(&Policy::new(rules, Vec::new())), before);
    }

    #[test]
    fn a_tool_is_on_only_if_the_project_and_the_operator_both_allow_it(
        operator in rule_set(),
        project in rule_set(),
    ) {
        let limit = restriction(RestrictionKind::Rules(project.clone()));
        let policy = Policy::new(operator.clone(), vec![limit]);
        for (server, tool) in every_tool() {
            let on = policy.decide("x", server, tool, false).allows();
            let both = by_the_book(&operator, server, tool) && by_the_book(&project, server, tool);
            prop_assert_eq!(on, both, "{} {}", server, tool);
            prop_assert!(!on || policy.server_access("x", server).allows());
        }
    }
}
