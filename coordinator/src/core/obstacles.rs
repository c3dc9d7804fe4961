//! Says why a job is not running, and what to do about it.

use cluster_proto::{
    ids::JobKey,
    pb::Obstacle::{
        self, Busy, EarlierJob, NoNode, NodeTrouble, OwnLimit, Paused, PausedAtStart, Submitter,
    },
    resources::SLOT,
    spec::Spec,
};

use super::{
    Core, Intake, JobState, Pause,
    jobs::{Job, Residents, Role},
    nodes::{Node, Profile},
    placement::Objection,
};

/// How many nodes are looked at for one that stands idle beside the job's tasks.
const NODES_ASKED: usize = 64;

/// Why a job does not simply run.
pub struct Wait {
    pub obstacle: Obstacle,
    pub reason: String,
    pub hint: String,
    /// It lasts until somebody acts.
    pub stuck: bool,
}

impl Wait {
    fn new(obstacle: Obstacle, reason: impl Into<String>) -> Self {
        Self { obstacle, reason: reason.into(), hint: String::new(), stuck: false }
    }

    fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    fn stuck(self) -> Self {
        Self { stuck: true, ..self }
    }
}

impl Core {
    pub(super) fn wait_of(&self, job: &Job) -> Option<Wait> {
        let (record, spec, id) = (job.record(), job.spec(), job.record().id);
        match record.state() {
            JobState::Going => {}
            JobState::Stopping(_) | JobState::Finished(_) => return None,
            JobState::Paused(pause) => {
                let obstacle = if pause == Pause::AtStart { PausedAtStart } else { Paused };
                let hint = format!("`cluster unpause {id}` lets it go on");
                return Some(Wait::new(obstacle, &record.reason).hint(hint).stuck());
            }
        }
        if record.waits_for_job {
            return Some(self.wait_for_earlier_job(job));
        }
        if spec.wire().broadcast {
            return None;
        }
        if record.run.is_some() {
            return self.wait_of_run(job);
        }
        if let Some(wait) = self.wait_beside_idle_node(job) {
            return Some(wait);
        }
        if self.placement.running(job.key()) > 0 || job.residents() == Residents::Ending {
            return None;
        }
        if record.tasks_left() > 0
            && let Some(wait) = self.wait_for_node(spec)
        {
            return Some(wait);
        }
        Some(if self.placement.is_delayed(job.key()) {
            Wait::new(OwnLimit, "it waits out --delay")
        } else if job.available() > 0 || job.granted() > 0 {
            Wait::new(Busy, self.lack(job).unwrap_or_else(|| "it waits for a free slot".to_owned()))
        } else if spec.has_inputs() && record.provided < record.counts.total {
            Wait::new(Submitter, "it waits for its input files")
                .hint(format!("if its submitter is gone, `cluster wait {id}` sends them"))
        } else {
            Wait::new(Submitter, "it waits for more items")
        })
    }

    /// A run is stuck only once every step that has tasks to give is.
    fn wait_of_run(&self, run: &Job) -> Option<Wait> {
        if run.record().intake() == Intake::Open {
            return Some(Wait::new(Submitter, "it waits for the rest of its lists and files"));
        }
        if self.running(run) > 0 {
            return None;
        }
        let steps = self
            .jobs
            .holders(run)
            .filter(|step| step.is_active() && step.available() + step.granted() > 0);
        let waits = steps.filter_map(|step| {
            let (Role::Step { name, .. }, wait) = (step.role(), self.wait_of(step)?) else {
                return None;
            };
            Some(Wait { reason: format!("step {name}: {}", wait.reason), ..wait })
        });
        waits.min_by_key(|wait| wait.stuck)
    }

    /// The id of an unfinished job that this one waits for.
    pub(super) fn unfinished_earlier_job(&self, job: &Job) -> Option<u64> {
        job.awaited_jobs().find_map(|key| Some(self.jobs.get(key)?.record().id))
    }

    fn wait_for_earlier_job(&self, job: &Job) -> Wait {
        if self.nodes.capable(job.spec()).next().is_none() {
            return self.mismatch(job.spec());
        }
        match (self.unfinished_earlier_job(job), job.record().blocking_job_ids.first()) {
            (Some(id), _) if self.awaits_failure(job, id) => {
                Wait::new(EarlierJob, format!("it runs if job {id} does not succeed"))
            }
            (Some(id), _) => Wait::new(EarlierJob, format!("it runs after job {id}")),
            (None, Some(id)) => {
                let reason = format!("it waits until the outputs of job {id} have been collected");
                Wait::new(EarlierJob, reason).hint(format!("`cluster wait {id}` collects them"))
            }
            (None, None) => Wait::new(EarlierJob, "it runs after another job"),
        }
    }

    fn awaits_failure(&self, job: &Job, id: u64) -> bool {
        let earlier = self.jobs.get(JobKey(job.spec().wire().after_failed_job));
        earlier.is_some_and(|earlier| earlier.record().id == id)
    }

    /// Why a node with room for one of the job's tasks does not get it.
    fn wait_beside_idle_node(&self, job: &Job) -> Option<Wait> {
        // Tasks that are queued on other nodes could be taken back for it.
        if job.available() == 0 && job.granted() == self.placement.running(job.key()) {
            return None;
        }
        let priority = job.spec().wire().priority;
        self.nodes.capable(job.spec()).take(NODES_ASKED).find_map(|(id, node)| {
            let need = job.spec().resources_for(0, node.slots());
            node.demand().filter(|demand| demand.idle_for(priority).covers(&need))?;
            let name = node.name();
            let reason = match self.placement.next_task(job, id, &self.nodes).err()?? {
                Objection::Suspect => {
                    format!("{name} failed many of its tasks in a row, so other nodes try first")
                }
                Objection::Isolating => {
                    "nodes keep vanishing under its tasks, so those start one at a time".to_owned()
                }
                Objection::OldLimits => format!(
                    "the agent on {name} is too old to take new limits before the job's tasks there have ended"
                ),
                Objection::WentWrongHere => {
                    format!("a task that went wrong on {name} waits to be tried on another node")
                }
            };
            Some(Wait::new(NodeTrouble, reason))
        })
    }

    /// What keeps a job that runs nothing from a node whose CPUs would do.
    fn lack(&self, job: &Job) -> Option<String> {
        self.nodes.capable(job.spec()).take(NODES_ASKED).find_map(|(id, node)| {
            let need = job.spec().resources_for(0, node.slots());
            let idle = node.demand()?.idle_for(job.spec().wire().priority);
            let wide = self.placement.reserved_for(id).filter(|wide| *wide != job.key());
            let scarce = need.named().iter().find(|(name, amount)| idle.amount(name) < **amount);
            Some(match (scarce, wide) {
                _ if idle.microslots < need.microslots => return None,
                (Some((name, _)), _) => format!("it waits for the resource {name}, which is in use"),
                _ if idle.memory_bytes < need.memory_bytes => {
                    "it waits for memory, which other tasks have taken with --mem".to_owned()
                }
                (_, wide) => format!(
                    "it waits for a free slot: the idle ones on {} are kept for job {}, whose tasks need more",
                    node.name(),
                    self.jobs[wide?].record().id
                ),
            })
        })
    }

    fn wait_for_node(&self, spec: &Spec) -> Option<Wait> {
        let mut capable = self.nodes.capable(spec).map(|(_, node)| node).peekable();
        let Some(first) = capable.peek().copied() else { return Some(self.mismatch(spec)) };
        if capable.any(Node::is_healthy) {
            return None;
        }
        let name = first.name();
        Some(if first.record().drained {
            Wait::new(NoNode, format!("no node that can run it takes work: {name} is draining"))
                .hint(format!("`cluster undrain {name}` puts that one back to work"))
                .stuck()
        } else {
            let reason =
                format!("no node that can run it takes work now; {name}: {}", first.reason());
            Wait::new(NodeTrouble, reason)
        })
    }

    /// Says why no node can run a job, by the first requirement that rules out all that are left.
    fn mismatch(&self, spec: &Spec) -> Wait {
        let wire = spec.wire();
        let ids: Vec<_> = match wire.nodes.as_slice() {
            [] => {
                self.nodes.pools().iter().filter_map(|pool| pool.members.first().copied()).collect()
            }
            named => named.iter().filter_map(|name| self.nodes.named(name)).collect(),
        };
        let mut nodes: Vec<&Node> =
            ids.into_iter().map(|id| &self.nodes[id]).filter(|node| !node.is_lost()).collect();
        let among =
            if wire.nodes.is_empty() || nodes.is_empty() { "" } else { "of those in --on, " };
        let cannot = |why: String, hint: &str| {
            Wait::new(NoNode, format!("no node can run it: {among}{why}")).hint(hint).stuck()
        };
        if nodes.is_empty() {
            return match wire.nodes.as_slice() {
                [] => cannot(
                    "no agent is connected".to_owned(),
                    "start one with `cluster agent` or `cluster deploy`",
                ),
                named => cannot(
                    format!("no agent is connected as {}", named.join(" or ")),
                    "`cluster nodes` lists the names for --on",
                ),
            };
        }
        let mut absent = wire.required_labels.clone();
        absent.retain(|label| nodes.iter().all(|node| !node.profile().labels.contains(label)));
        nodes.retain(|node| {
            wire.required_labels.iter().all(|label| node.profile().labels.contains(label))
        });
        if nodes.is_empty() {
            let labels = if absent.is_empty() { &wire.required_labels } else { &absent };
            let why = format!("none is labelled {}", labels.join(" and "));
            return cannot(why, "change --require, or start an agent with --label");
        }
        let shortage = |need: u64, offered: &dyn Fn(&Profile) -> u64| {
            let largest = nodes.iter().max_by_key(|node| offered(node.profile()))?;
            let has = offered(largest.profile());
            (has < need).then_some((largest.name(), has))
        };
        for needs in spec.needs() {
            let too_small = |need: String, node: &str, has: u64, flag: &str| {
                let why =
                    format!("each task needs {need}, and the largest node, {node}, has {has}");
                cannot(why, &format!("lower {flag}, or add a larger node"))
            };
            if let Some((node, has)) =
                shortage(needs.cpus.into(), &|of| of.capacity.microslots / SLOT)
            {
                return too_small(format!("{} CPUs", needs.cpus), node, has, "--cpus");
            }
            if let Some((node, has)) = shortage(needs.memory_bytes, &|of| of.capacity.memory_bytes)
            {
                return too_small(
                    format!("{} MiB of memory", needs.memory_bytes.div_ceil(1 << 20)),
                    node,
                    has >> 20,
                    "--mem",
                );
            }
            for (name, need) in &needs.named {
                if let Some((node, has)) = shortage(*need, &|of| of.capacity.amount(name)) {
                    return too_small(format!("{need} of the resource {name}"), node, has, "")
                        .hint(format!("ask for less, or start an agent with --resource {name}=N"));
                }
            }
        }
        if nodes.iter().any(|node| {
            wire.agent_capabilities().all(|needed| node.profile().capabilities.contains(needed))
        }) {
            cannot(
                "none has all that a task needs at once".to_owned(),
                "ask for less, or add a larger node",
            )
        } else if !wire.image.is_empty() {
            let runtime = if wire.needs_apptainer() { "apptainer" } else { "podman or apptainer" };
            let why = format!("its image needs {runtime}, which no agent offers");
            cannot(why, "install that on the PATH of an agent of this version, and restart it")
        } else {
            cannot("the agents are too old for it".to_owned(), "upgrade them with `cluster deploy`")
        }
    }
}
