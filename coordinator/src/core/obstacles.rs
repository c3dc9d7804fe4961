//! Says why a job is not running, and what to do about it.

use std::time::Duration;

use cluster_proto::{ids::JobKey, resources::SLOT, spec::Spec};

use super::{Core, job::Job, node::Node, pools::Profile};

/// A waiting upload asks again more often than this.
const SPOOL_REFUSAL_LASTS: Duration = Duration::from_secs(2);

/// Why a job does not simply run.
#[derive(Default)]
pub struct Obstacle {
    pub reason: String,
    pub hint: String,
    pub stuck: bool,
}

impl Obstacle {
    fn passing(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }

    fn stuck(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason: reason.into(), hint: hint.into(), stuck: true }
    }
}

impl Core {
    pub(super) fn obstacle(&self, job: &Job) -> Option<Obstacle> {
        let (record, id) = (&job.record, job.record.id);
        if record.finished || record.is_stopped() {
            return None;
        }
        if record.paused {
            return Some(Obstacle::stuck(
                &record.reason,
                format!("`cluster unpause {id}` lets it go on"),
            ));
        }
        if record.waits_for_job {
            return Some(match self.record(JobKey(job.spec.wire().after_job)) {
                _ if self.capable_nodes(&job.spec).next().is_none() => self.mismatch(&job.spec),
                Some(first) => Obstacle::passing(format!("it runs after job {}", first.id)),
                None => Obstacle {
                    reason: "it runs once the outputs of the job before it have been collected"
                        .to_owned(),
                    hint: "`cluster wait` on that job collects them".to_owned(),
                    stuck: false,
                },
            });
        }
        if job.spool_refused.is_some_and(|at| self.now.elapsed - at < SPOOL_REFUSAL_LASTS) {
            return Some(Obstacle {
                reason: "the coordinator's spool is full of outputs that nobody has collected"
                    .to_owned(),
                hint: format!(
                    "`cluster wait {id}` collects this job's; `cluster remove` frees another's"
                ),
                stuck: false,
            });
        }
        if job.running > 0 || job.spec.wire().broadcast {
            return None;
        }
        if record.counts.total > record.ended_tasks()
            && let Some(obstacle) = self.placement_obstacle(&job.spec)
        {
            return Some(obstacle);
        }
        Some(if job.delayed {
            Obstacle::passing("it waits out --delay")
        } else if job.available() > 0 || job.granted() > 0 {
            Obstacle::passing("it waits for a free slot")
        } else if job.spec.has_inputs() && record.provided < record.counts.total {
            let hint = format!("if its submitter is gone, `cluster wait {id}` sends them");
            Obstacle { hint, ..Obstacle::passing("it waits for its input files") }
        } else {
            Obstacle::passing("it waits for more items")
        })
    }

    fn placement_obstacle(&self, spec: &Spec) -> Option<Obstacle> {
        let mut capable = self.capable_nodes(spec).map(|(_, node)| node).peekable();
        let Some(first) = capable.peek().copied() else { return Some(self.mismatch(spec)) };
        let withheld =
            |node: &Node| node.session.as_ref().is_some_and(|session| !session.withheld.is_empty());
        if capable.any(|node| node.takes_work() && !withheld(node)) {
            return None;
        }
        let view = self.node_view(first);
        Some(if first.record.drained {
            let hint = format!("`cluster undrain {}` puts that one back to work", view.name);
            Obstacle::stuck(
                format!("no node that can run it takes work: {} is draining", view.name),
                hint,
            )
        } else {
            Obstacle::passing(format!(
                "no node that can run it takes work now; {}: {}",
                view.name, view.reason
            ))
        })
    }

    /// Says why no node can run a job, by the first requirement that rules out all that are left.
    fn mismatch(&self, spec: &Spec) -> Obstacle {
        let wire = spec.wire();
        let ids: Vec<_> = match wire.nodes.as_slice() {
            [] => self.pools.iter().filter_map(|pool| pool.members.first()).collect(),
            named => named.iter().filter_map(|name| self.names.get(name)).collect(),
        };
        let mut nodes: Vec<&Node> = ids
            .into_iter()
            .filter_map(|id| self.nodes.get(id))
            .filter(|node| node.pool.is_some())
            .collect();
        let among =
            if wire.nodes.is_empty() || nodes.is_empty() { "" } else { "of those in --on, " };
        let cannot = |why: String, hint: &str| {
            Obstacle::stuck(format!("no node can run it: {among}{why}"), hint)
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
        nodes.retain(|node| {
            wire.required_labels.iter().all(|label| node.profile.labels.contains(label))
        });
        if nodes.is_empty() {
            let why = format!("none is labelled {}", wire.required_labels.join(" and "));
            return cannot(why, "change --require, or start an agent with --label");
        }
        let shortage = |need: u64, offered: &dyn Fn(&Profile) -> u64| {
            let largest = nodes.iter().max_by_key(|node| offered(&node.profile))?;
            let has = offered(&largest.profile);
            (has < need).then_some((&largest.record.name, has))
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
                    let mut obstacle =
                        too_small(format!("{need} of the resource {name}"), node, has, "");
                    obstacle.hint =
                        format!("ask for less, or start an agent with --resource {name}=N");
                    return obstacle;
                }
            }
        }
        if nodes.iter().any(|node| {
            wire.capabilities.iter().all(|needed| node.profile.capabilities.contains(needed))
        }) {
            cannot(
                "none has all that a task needs at once".to_owned(),
                "ask for less, or add a larger node",
            )
        } else {
            cannot("the agents are too old for it".to_owned(), "upgrade them with `cluster deploy`")
        }
    }
}
