//! Keeps the layout that docs/architecture.md describes: imports run one way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use regex::bytes::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Each Rust file under a folder, without its comment lines.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => sources(&path),
        Some(extension) if extension == "rs" => {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split_inclusive('\n').filter(|line| !line.trim().starts_with("//"));
            vec![(path, code.collect())]
        }
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

/// The first name of every path that starts at `crate`, also inside braces.
fn names_imported(code: &str) -> Vec<String> {
    let name = |path: &str| {
        path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
    };
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(list) = path.strip_prefix('{') else {
            names.push(name(path));
            continue;
        };
        names.push(name(list));
        let mut depth = 1;
        for (at, character) in list.char_indices() {
            match (character, depth) {
                ('}', 1) => break,
                ('}', _) => depth -= 1,
                ('{', _) => depth += 1,
                (',', 1) => names.push(name(&list[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

/// For each of a crate's top modules, the others that it imports.
fn imports(folder: &str) -> BTreeMap<String, BTreeSet<String>> {
    let (folder, mut imports) = (root().join(folder), BTreeMap::<_, BTreeSet<_>>::new());
    for (path, code) in sources(&folder) {
        let top = Path::new(path.strip_prefix(&folder).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap().to_owned();
        let others = names_imported(&code).into_iter().filter(|name| *name != module);
        imports.entry(module.clone()).or_default().extend(others);
    }
    let modules: BTreeSet<String> = imports.keys().cloned().collect();
    imports.values_mut().for_each(|names| names.retain(|name| modules.contains(name)));
    imports
}

#[test]
fn each_crate_imports_only_those_below_it() {
    let allowed: [(&str, &[&str]); 6] = [
        ("proto", &[]),
        ("task", &["proto"]),
        ("coordinator", &["proto", "task"]),
        ("node-agent", &["proto", "task"]),
        ("client", &["proto", "task"]),
        ("deploy", &["proto", "client"]),
    ];
    for (folder, below) in allowed {
        let manifest = fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        let dependencies = manifest["dependencies"].as_table().unwrap().keys();
        for ours in dependencies.filter_map(|name| name.strip_prefix("cluster-")) {
            assert!(below.contains(&ours), "{folder} imports {ours}");
        }
    }
}

#[test]
fn no_folders_import_each_other_in_a_circle() {
    for folder in ["cli", "client/src", "coordinator/src", "node-agent/src", "task/src"] {
        let mut left = imports(folder);
        assert!(left.values().any(|names| !names.is_empty()), "no import was found in {folder}");
        while let Some((lowest, _)) = left.iter().find(|(_, names)| names.is_empty()) {
            let lowest = lowest.clone();
            left.remove(&lowest);
            left.values_mut().for_each(|names| names.retain(|name| *name != lowest));
        }
        assert!(left.is_empty(), "{folder} has a circle among {left:?}");
    }
}

#[test]
fn the_cores_import_nothing_around_them_and_calls_reach_them_only_by_the_driver() {
    let (coordinator, agent) = (imports("coordinator/src"), imports("node-agent/src"));
    assert_eq!([&coordinator["core"], &agent["core"]], [&BTreeSet::new(); 2]);
    for module in ["rpc", "server", "metrics"] {
        let reaches = |name| coordinator[module].contains(name);
        assert!(!reaches("core") && !reaches("engine"), "{module} passes the driver by");
    }
}

#[test]
fn the_client_prints_nothing_and_knows_no_flag_or_current_directory() {
    let forbidden =
        r#"print(ln)?!|\bstd(out|err)\(\)|process::exit|current_dir|clap|[ "`]--[a-z]|`cluster "#;
    let forbidden = Regex::new(&format!("(?-u){forbidden}")).unwrap();
    for (path, code) in sources(&root().join("client/src")) {
        let line = code.lines().find(|line| forbidden.is_match(line.as_bytes()));
        assert_eq!(line, None, "in {}", path.display());
    }
}
