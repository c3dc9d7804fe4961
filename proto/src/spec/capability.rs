//! The names by which a peer says what it understands, and a job what it needs.

use crate::pb;

/// What this release understands. A field added to the specification later gets a name here, so
/// that an older peer refuses it instead of ignoring it.
pub const CAPABILITIES: &[&str] = &[
    "base",
    AFTER_SEVERAL,
    AFTER_FAILURE,
    SINGLETON,
    MAX_MEMORY,
    CHANGE,
    LOGS,
    EMPTY_INPUTS,
    ONCE,
    PLUS,
    REPEAT_WORDS,
    KEPT_FILES,
    BUCKETS,
    super::RESIDENT,
    super::IMAGE,
    super::APPTAINER,
    WORKFLOW,
    STEP_PATHS,
];
/// Those that the coordinator sees to alone, so that any agent will do.
const OF_THE_COORDINATOR: &[&str] = &[AFTER_SEVERAL, AFTER_FAILURE, SINGLETON, WORKFLOW];

pub(super) const AFTER_SEVERAL: &str = "after-several";
pub const AFTER_FAILURE: &str = "after-failure";
pub const SINGLETON: &str = "singleton";
pub(super) const MAX_MEMORY: &str = "max-memory";
/// No job needs it. A coordinator takes `Settings` and retries single tasks, and an agent takes a
/// job's new definition while it has tasks of the old one.
pub const CHANGE: &str = "change";
pub const LOGS: &str = "logs";
/// A task leaves out an input that is one empty cell.
pub const EMPTY_INPUTS: &str = "empty-inputs";
/// Some path of some task comes to `s3://BUCKET/KEY`.
pub const BUCKETS: &str = "buckets";
/// An agent obeys `Item.keep`, and fetches kept inputs from other nodes.
pub const KEPT_FILES: &str = "kept-files";
pub const ONCE: &str = "once";
pub const WORKFLOW: &str = "workflow";
pub const STEP_PATHS: &str = "step-paths";
pub const PLUS: &str = "plus";
pub const REPEAT_WORDS: &str = "repeat-words";

impl pb::JobSpec {
    pub fn require(&mut self, capability: &str) {
        if !self.needs_capability(capability) {
            self.capabilities.push(capability.to_owned());
        }
    }

    pub fn needs_capability(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|listed| listed == capability)
    }

    /// Those that an agent must have to run the job.
    pub fn agent_capabilities(&self) -> impl Iterator<Item = &String> {
        self.capabilities.iter().filter(|name| !OF_THE_COORDINATOR.contains(&name.as_str()))
    }

    pub fn for_agents(&self) -> Self {
        let capabilities = self.agent_capabilities().cloned().collect();
        Self { capabilities, command_line: None, ..self.clone() }
    }
}
