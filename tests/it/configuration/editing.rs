//! Edits keep what the user wrote.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use futures_util::future::join_all;

use super::{USER_FILE, enabled};
use crate::harness::{Home, assert_mentions};

const WRITTEN: &str = "\u{feff}// My servers.\r\n{\r\n\t\"mcp\": {\r\n\t\t// The wiki.\r\n\t\t\"wiki\": { \"url\": \"http://127.0.0.1:9\" }, /* slow */\r\n\t},\r\n}\r\n";

#[tokio::test]
async fn undoing_each_edit_gives_back_the_file_as_it_was_written() {
    let home = Home::new();
    home.write(USER_FILE, WRITTEN);
    home.run(&["add", "db", "http://127.0.0.1:9"]).await.success();
    home.run(&["disable", "wiki"]).await.success();
    assert_mentions(
        &home.read(USER_FILE),
        &["// The wiki.", "/* slow */", "\r\n\t\t\"db\": {\r\n"],
    );

    home.run(&["enable", "wiki"]).await.success();
    home.run(&["remove", "db"]).await.success();
    assert_eq!(home.read(USER_FILE), WRITTEN);
}

#[tokio::test]
async fn commands_that_run_at_once_lose_no_change() {
    let home = Home::new();
    let names: Vec<_> = ('a'..='l').map(String::from).collect();
    let adding = names.iter().zip(["user", "project"].iter().cycle()).map(async |(name, scope)| {
        home.run(&["add", name, "--scope", scope, "--", "true"]).await.success()
    });
    join_all(adding).await;
    assert_eq!(enabled(&home).await, names);
}

#[tokio::test]
async fn a_linked_file_stays_a_link_and_keeps_its_mode() {
    let home = Home::new();
    let target = home.write("dotfiles/mcp.json", "{}");
    fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
    fs::create_dir_all(home.path(".config/valetkey")).unwrap();
    symlink(&target, home.path(USER_FILE)).unwrap();

    home.run(&["add", "db", "--", "true"]).await.success();
    assert_mentions(&home.read("dotfiles/mcp.json"), &["\"db\""]);
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn a_file_with_a_mistake_is_not_rewritten() {
    for text in ["{\"mcp\": ", "{\"mcp\": [\"db\"]}"] {
        let home = Home::new();
        home.write(USER_FILE, text);
        assert_mentions(&home.run(&["add", "db", "--", "true"]).await.failure(), &["mcp.json:1"]);
        assert_eq!(home.read(USER_FILE), text);
    }
}

#[tokio::test]
async fn quotes_and_backslashes_in_an_argument_stay_text() {
    let home = Home::new();
    let argument = "a \"b\" \\n\n, }] // é";
    home.run(&["add", "db", "--", "echo", argument]).await.success();
    assert_eq!(super::load(&home).servers["db"].launch().unwrap().arguments, [argument]);
}
