//! Has the linker put the functions that a running sidecar uses next to each other.
//!
//! Linux maps a program in pieces of 64 KiB, and those functions would otherwise lie in most of them.
//! A name that no longer matches costs only its share of the gain. docs/performance.md says how
//! `link/order.txt` is made.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=link/order.txt");
    let variable = |name| env::var(name).unwrap_or_default();
    // mold and gold do not know INSERT, so a linker of the user's own choice is left alone.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let has_own_linker = !variable("RUSTC_LINKER").is_empty() || flags.contains("link");
    let is_measured = variable("TARGET") == "x86_64-unknown-linux-gnu";
    if variable("PROFILE") != "release" || has_own_linker || !is_measured {
        return Ok(());
    }

    let mut script = String::from("SECTIONS { .text.used : {\n");
    for group in fs::read_to_string("link/order.txt")?.split("\n\n") {
        let sections = group.lines().map(|name| format!(".text.{name}* .text.unlikely.{name}*\n"));
        script += &format!("*({})\n", sections.collect::<String>());
    }
    script += "} } INSERT BEFORE .text;\n";
    let path = PathBuf::from(variable("OUT_DIR")).join("order.ld");
    fs::write(&path, script)?;
    println!("cargo::rustc-link-arg-bins=-T{}", path.display());
    Ok(())
}
