//! What a folder holds at one moment.

use std::{collections::BTreeMap, fs, path::Path};

use crate::harness::text;

/// Contents by relative path.
pub type Files = BTreeMap<String, String>;

/// Passes over what vanishes meanwhile, since a delivery may be renaming its files.
pub fn read(root: &Path) -> Files {
    let (mut files, mut folders) = (Files::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.is_dir() {
                folders.push(path);
            } else if let Ok(bytes) = fs::read(&path) {
                files.insert(path.strip_prefix(root).unwrap().display().to_string(), text(&bytes));
            }
        }
    }
    files
}

/// Whether this is the hidden file of a delivery that has not ended.
pub fn is_partial(path: &str) -> bool {
    path.ends_with(".part") && path.rsplit('/').next().unwrap().starts_with(".cluster-")
}

/// Short enough for a message: padding is most of a large file.
pub fn abridged(text: &str) -> String {
    text.replace(&".".repeat(1_000), "").replace(&" ".repeat(1_000), "")
}
