//! Holds tasks and makes them fail, by means that are no part of what a task is said to do.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::recipe::{ITEMS, Item};

/// Every task reads this in, with `$item` set.
const SCRIPT: &str = r#"
while [ -e "$STEERING-hold-$item" ]; do : >"$STEERING-held"; sleep 0.02; done
if [ -e "$STEERING-fail-$item" ]; then echo failing; exit 3; fi
if [ -e "$STEERING-once-$item" ]; then echo failing; rm "$STEERING-once-$item"; exit 4; fi
"#;

pub struct Steering {
    script: PathBuf,
}

impl Steering {
    pub fn new(script: PathBuf) -> Self {
        fs::write(&script, SCRIPT).unwrap();
        Self { script }
    }

    /// The value of `$STEERING`.
    pub fn script(&self) -> &Path {
        &self.script
    }

    /// Holds only this item's tasks.
    pub fn hold(&self, item: Item) {
        self.release();
        fs::remove_file(self.mark("held")).ok();
        self.set("hold", item);
    }

    pub fn is_holding_a_task(&self) -> bool {
        self.mark("held").exists()
    }

    pub fn release(&self) {
        self.clear("hold");
    }

    pub fn fail(&self, item: Item) {
        self.set("fail", item);
    }

    pub fn fail_once(&self, item: Item) {
        self.set("once", item);
    }

    pub fn stop_failing(&self) {
        self.clear("fail");
        self.clear("once");
    }

    fn set(&self, kind: &str, item: Item) {
        fs::write(self.mark(&format!("{kind}-{item}")), "").unwrap();
    }

    fn clear(&self, kind: &str) {
        for item in ITEMS {
            fs::remove_file(self.mark(&format!("{kind}-{item}"))).ok();
        }
    }

    fn mark(&self, name: &str) -> PathBuf {
        format!("{}-{name}", self.script.display()).into()
    }
}
