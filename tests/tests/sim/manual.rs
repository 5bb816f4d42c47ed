//! The manual's code is code that compiles, and the tests that it names exist.

use std::{fs, path::Path};

/// The tutorial's game brings its own test.
#[allow(dead_code, reason = "its `main` runs as an example")]
#[path = "../../../dve/examples/square.rs"]
mod square;

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(workspace().join(page)).unwrap()
}

/// The lines of code, without blank ones and a file's own comment.
fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("//!"))
}

fn rust_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").filter_map(|block| Some(block.strip_prefix("rust")?.split_once('\n')?.1))
}

fn rust_of(page: &str) -> Vec<&str> {
    rust_blocks(page).flat_map(code).collect()
}

fn sources(folder: &Path) -> String {
    let read = |path: &Path| match path.is_dir() {
        true => sources(path),
        false => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn all_the_manuals_rust_is_compiled() {
    let squeeze = |text: &str| String::from_iter(text.split_whitespace());
    let folders = [
        "bindings/module/example",
        "dve/examples",
        "overlay/examples",
        "scribe/examples",
        "tests/tests",
    ];
    let compiled = squeeze(&folders.map(|folder| sources(&workspace().join(folder))).concat());
    let shelves = ["docs", "docs/internals"].map(|it| fs::read_dir(workspace().join(it)).unwrap());
    let docs = shelves.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    for page in pages.chain(["README.md".into()]) {
        for block in rust_blocks(&read(&page)) {
            let is_compiled = compiled.contains(&squeeze(block));
            assert!(is_compiled, "copy this from {} to snippets/:\n{block}", page.display());
        }
    }
}

#[test]
fn the_readmes_game_is_an_example_of_25_lines() {
    let example = include_str!("../../../dve/examples/meadow.rs");
    assert_eq!(rust_of(&read("README.md")), Vec::from_iter(code(example)));
    assert!(example.lines().count() <= 25);
}

#[test]
fn the_tutorials_game_is_an_example() {
    let example = code(include_str!("../../../dve/examples/square.rs"));
    assert_eq!(rust_of(&read("docs/tutorial.md")), Vec::from_iter(example));
}

#[test]
fn each_recipe_is_a_whole_file_of_at_most_30_lines_with_a_test() {
    let (page, files) =
        (read("docs/recipes.md"), sources(&workspace().join("tests/tests/sim/recipes")));
    assert_eq!(rust_blocks(&page).count(), 10);
    for recipe in rust_blocks(&page) {
        assert!(
            recipe.starts_with("use ") && files.contains(&format!("{recipe}\n#[test]")),
            "{recipe}"
        );
        assert!(recipe.lines().count() <= 30, "{recipe}");
    }
}

#[test]
fn each_known_kind_of_fault_has_its_tests() {
    let sources =
        ["tests/tests", "simmud/tests", "dve/src"].map(|it| sources(&workspace().join(it)));
    let mut sections = include_str!("../../README.md").split("\n## ");
    let table = sections.find(|it| it.starts_with("Known kinds of fault")).unwrap();
    let names = Vec::from_iter(table.split('`').skip(1).step_by(2));
    let is_missing = |name: &&&str| !sources.iter().any(|it| it.contains(&format!("fn {name}(")));
    assert!(!names.is_empty());
    assert_eq!(Vec::from_iter(names.iter().filter(is_missing)), [&""; 0]);
}
