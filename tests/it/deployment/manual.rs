//! The examples in the docs, so that tests run what users paste.

use std::fs;

use crate::harness::repository;

/// The code block of `docs/PAGE` whose first line is `title`.
#[track_caller]
pub fn example(page: &str, title: &str) -> String {
    let page = fs::read_to_string(repository("docs").join(page)).unwrap();
    let mut blocks =
        page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let (_, code) = blocks.find(|(_, code)| code.lines().next() == Some(title)).expect(title);
    code.to_owned()
}
