//! The manual's code is code that compiles, and the tests that it names exist.

use std::{fs, path::Path};

const README: &str = include_str!("../../../README.md");

/// The lines of code, without blank ones and a file's own comment.
fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("//!"))
}

fn rust_of(page: &str) -> Vec<&str> {
    page.split("```").filter_map(|block| block.strip_prefix("rust\n")).flat_map(code).collect()
}

fn sources(folder: &Path) -> String {
    let read = |path: &Path| match path.is_dir() {
        true => sources(path),
        false => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn the_readmes_game_is_an_example_of_25_lines() {
    let example = include_str!("../../../dve/examples/meadow.rs");
    assert_eq!(rust_of(README), Vec::from_iter(code(example)));
    assert!(example.lines().count() <= 25);
}

#[test]
fn the_tutorials_game_is_an_example() {
    let example = code(include_str!("../../../dve/examples/square.rs"));
    assert_eq!(rust_of(include_str!("../../../docs/tutorial.md")), Vec::from_iter(example));
}

#[test]
fn each_known_kind_of_fault_has_its_tests() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let sources = ["tests/tests", "simmud/tests", "dve/src"].map(|it| sources(&workspace.join(it)));
    let mut sections = include_str!("../../README.md").split("\n## ");
    let table = sections.find(|it| it.starts_with("Known kinds of fault")).unwrap();
    let names = Vec::from_iter(table.split('`').skip(1).step_by(2));
    let is_missing = |name: &&&str| !sources.iter().any(|it| it.contains(&format!("fn {name}(")));
    assert!(!names.is_empty());
    assert_eq!(Vec::from_iter(names.iter().filter(is_missing)), [&""; 0]);
}
