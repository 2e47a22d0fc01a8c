//! Checks which folder may use which, that decisions do no I/O, and that no files of the core import each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

const PURE: [&str; 5] = ["model", "load", "planner", "executor", "control"];
const MAY_USE: [(&str, &[&str]); 12] = [
    ("model", &[]),
    ("load", &["model"]),
    ("planner", &["model", "load"]),
    ("executor", &["model", "load"]),
    ("control", &["model", "load", "planner", "executor"]),
    ("engine", &PURE),
    ("kafka", &["model", "egress", "engine::ports"]),
    ("telemetry", &["model", "egress", "engine::ports"]),
    ("api", &["model", "load"]),
    ("import", &["model", "load"]),
    ("report", &["model", "load"]),
    ("sim/judge", &["model", "sim"]),
];

/// Each file of a folder by its module's path, without its tests.
fn modules(folder: &str) -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut left) = (BTreeMap::new(), vec![root.join(folder)]);
    while let Some(path) = left.pop() {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        if name.contains("tests") {
            continue;
        }
        if path.is_dir() {
            left.extend(fs::read_dir(&path).unwrap().map(|entry| -> PathBuf { entry.unwrap().path() }));
        } else if let Some(module) = name.strip_suffix(".rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            found.insert(module.trim_end_matches("/mod").replace('/', "::"), code.join("\n"));
        }
    }
    assert!(!found.is_empty(), "{folder} has no files");
    found
}

/// Every path into this crate that a module names, from the crate's root.
fn paths(module: &str, code: &str) -> BTreeSet<String> {
    let tokens = Regex::new(r"\w+|::|\S").unwrap();
    let tokens: Vec<_> = tokens.find_iter(code).map(|token| token.as_str()).collect();
    let mut found = BTreeSet::new();
    for (at, pair) in tokens.windows(2).enumerate() {
        if ["crate", "super", "self"].contains(&pair[0]) && pair[1] == "::" && (at == 0 || tokens[at - 1] != "::") {
            read_tree(&mut tokens[at..].iter().copied().peekable(), module.split("::").collect(), &mut found);
        }
    }
    found
}

fn read_tree<'a>(
    tokens: &mut std::iter::Peekable<impl Iterator<Item = &'a str>>,
    mut path: Vec<&'a str>,
    found: &mut BTreeSet<String>,
) {
    loop {
        match tokens.next().unwrap() {
            "{" => loop {
                if tokens.next_if_eq(&"}").is_some() {
                    return;
                }
                read_tree(tokens, path.clone(), found);
                while tokens.next_if(|&token| token != "," && token != "}").is_some() {}
                tokens.next_if_eq(&",");
            },
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            name => path.push(name),
        }
        if tokens.next_if_eq(&"::").is_none() {
            found.insert(path.join("::"));
            return;
        }
    }
}

fn is_in(path: &str, module: &str) -> bool {
    path.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// The modules that are in a cycle of imports, or import one that is.
fn in_cycles(modules: &BTreeMap<String, String>) -> Vec<String> {
    let owner = |path: &String| modules.keys().filter(|module| is_in(path, module)).max_by_key(|module| module.len());
    let mut imports: BTreeMap<_, BTreeSet<_>> = (modules.iter())
        .map(|(module, code)| {
            (module, paths(module, code).iter().filter_map(owner).filter(|&it| it != module).collect())
        })
        .collect();
    while let Some(leaf) = imports.iter().find(|(_, used)| used.is_empty()).map(|(&module, _)| module) {
        imports.remove(leaf);
        imports.values_mut().for_each(|used| _ = used.remove(leaf));
    }
    imports.into_keys().cloned().collect()
}

#[test]
fn each_folder_uses_only_those_below_it() {
    for (folder, allowed) in MAY_USE {
        for (module, code) in modules(folder) {
            for path in paths(&module, &code) {
                let mut allowed = allowed.iter().chain([&folder, &"lock"]);
                assert!(allowed.any(|allowed| is_in(&path, allowed)), "{module} uses {path}");
            }
        }
    }
}

#[test]
fn decisions_do_no_io_and_read_no_clock() {
    let impure = Regex::new(
        r"\b(async|await|tokio|tracing|Instant|SystemTime|fs|net|io|env|process)\b(::|\s+fn|\s*\{)|\.await\b|::now\(",
    )
    .unwrap();
    for (module, code) in PURE.into_iter().flat_map(modules) {
        assert_eq!(impure.find(&code).map(|found| found.as_str()), None, "in {module}");
    }
    assert!(modules("engine").values().any(|code| impure.is_match(code)));
}

#[test]
fn no_files_of_the_core_import_each_other() {
    let core = ["control", "executor", "engine"].into_iter().flat_map(modules).collect();
    assert_eq!(in_cycles(&core), [""; 0]);
}

#[test]
fn a_cycle_is_found_through_a_parent_and_through_nested_braces() {
    let files = [
        ("a", "pub use self::b::B;"),
        ("a::b", "use crate::{x::X, a::{c::{self, C}}};"),
        ("a::c", "use super::A;"),
        ("a::d", ""),
    ];
    let modules = files.into_iter().map(|(module, code)| (module.to_owned(), code.to_owned())).collect();
    assert_eq!(in_cycles(&modules), ["a", "a::b", "a::c"]);
}
