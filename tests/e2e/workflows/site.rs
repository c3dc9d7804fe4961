//! Workflows whose tasks note their starts and wait at gates, outside their scratch.

use serde_json::Value;

use crate::harness::*;

/// Large enough to be a blob, which stays on its node.
pub const BLOB_BYTES: usize = 40_000;

/// Each sample gets a large file, then a line about that file, and the lines are joined.
pub const CHAIN: &str = r#"
[lists]
sample = ["a", "b", "c"]

[[step]]
name = "make"
for = "sample"
out = ["big/{sample}"]
run = "$NOTE make {sample} && head -c 40000 /dev/zero | tr '\\0' {sample} >{out}"

[[step]]
name = "count"
for = "sample"
in = ["big/{sample}"]
out = ["count/{sample}"]
run = "$NOTE count {sample} && echo $(head -c 1 {in}) $(wc -c <{in}) >{out}"

[[step]]
name = "join"
in = ["count/*"]
out = ["all.txt"]
run = "$NOTE join all && cat {in} >{out}"
"#;

/// Notes the start of `STEP VALUE`, waits while `hold-STEP` or `hold-STEP-VALUE` exists, and fails
/// if `fail-STEP-VALUE` does.
const NOTE: &str = r#"cd "$(dirname "$0")"
echo "$1-$2 $CLUSTER_NODE $$" >>started
while [ -e "hold-$1" ] || [ -e "hold-$1-$2" ]; do sleep 0.02; done
[ ! -e "fail-$1-$2" ]
"#;

pub fn joined() -> String {
    ["a", "b", "c"].map(|sample| format!("{sample} {BLOB_BYTES}\n")).concat()
}

pub fn everywhere(test: impl Fn(&Sandbox)) {
    test(&Sandbox::with_slots(3));
    test(&Fleet::with_agents(&[2, 1]));
}

pub trait Site {
    /// Saves `workflow.toml`, in which `$NOTE` stands for the script above.
    fn save_workflow(&self, text: &str);
    fn delete(&self, name: &str);
    fn await_start_of(&self, task: &str);
    /// The tasks that have started since the last call, sorted, and each as often as it did.
    fn take_starts(&self) -> Vec<String>;
    /// A job's counts of tasks: succeeded, skipped, failed and cancelled.
    fn tally(&self, job: &str) -> [u64; 4];
    fn await_successes(&self, job: &str, count: u64);
    /// The one task of a job with this step and value.
    fn task_of(&self, job: &str, step: &str, place: usize) -> Value;
}

impl Site for Sandbox {
    fn save_workflow(&self, text: &str) {
        self.save("note.sh", NOTE);
        let note = format!("sh {}", self.path("note.sh").display());
        self.save("workflow.toml", text.replace("$NOTE", &note));
    }

    fn delete(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    #[track_caller]
    fn await_start_of(&self, task: &str) {
        eventually(&format!("{task} starts"), || self.starts().iter().any(|it| it.item == task));
    }

    fn take_starts(&self) -> Vec<String> {
        let items = self.started_items();
        self.save("started", "");
        items
    }

    fn tally(&self, job: &str) -> [u64; 4] {
        let tasks = &self.job(job)["tasks"];
        ["succeeded", "skipped", "failed", "cancelled"]
            .map(|state| tasks[state].as_u64().unwrap_or(0))
    }

    #[track_caller]
    fn await_successes(&self, job: &str, count: u64) {
        eventually(&format!("{count} tasks have succeeded"), || self.tally(job)[0] == count);
    }

    fn task_of(&self, job: &str, step: &str, place: usize) -> Value {
        let tasks = self.listed(&format!("tasks {job}"));
        tasks.into_iter().filter(|task| task["step"] == step).nth(place).unwrap()
    }
}
