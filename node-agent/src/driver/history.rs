//! The debug log: a line for each step of each attempt, all with the same beginning to search for.

use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, agent_message::Message},
};
use rustc_hash::FxHashMap;

use crate::core::{Effect, Event, Launch, RunId};

#[derive(Default)]
pub struct History {
    job_ids: FxHashMap<JobKey, u64>,
    attempts: FxHashMap<RunId, AttemptId>,
}

impl History {
    /// `None` unless the log would show it.
    pub fn if_wanted() -> Option<Self> {
        tracing::enabled!(tracing::Level::DEBUG).then(Self::default)
    }

    pub fn note_event(&mut self, event: &Event) {
        match event {
            Event::OrdersArrived(orders) => {
                self.job_ids.extend(orders.jobs.iter().map(|job| (JobKey(job.key), job.id)));
                self.log_all(&orders.acknowledged, "result acknowledged");
                self.log_all(&orders.discard, "told to discard it");
                self.log_all(&orders.cancel, "told to cancel it");
                self.log_all(&orders.recall, "recalled");
                self.log_all(orders.grants.iter().flat_map(|grant| &grant.attempt), "granted");
                self.log_all(&orders.lend, "lends its slots");
                self.log_all(&orders.stop_lending, "takes its slots back");
            }
            Event::Prepared { run, result: Ok(()) } => self.log_run(*run, "inputs are in place"),
            Event::Prepared { run, result: Err(outcome) } => {
                self.log_run(*run, &format!("inputs failed: {}", describe(outcome)));
            }
            Event::StageEnded { run, outcome, .. } => {
                self.log_run(*run, &format!("stage ended: {}", describe(outcome)));
            }
            Event::OfferTaken { run, after, .. } => {
                self.log_run(*after, "stage ended: Succeeded, exit code 0");
                self.log_run(*run, "stage 1 starts: a worker took the offer");
            }
            Event::StagePostponed { run, outcome, .. } => {
                self.log_run(*run, &format!("stage postponed: {:?}", outcome.detail));
            }
            Event::Finished { run, .. } => {
                self.log_run(*run, "output is stored");
                self.attempts.remove(run);
            }
            _ => {}
        }
    }

    pub fn note_effect(&mut self, effect: &Effect) {
        match effect {
            Effect::Prepare { run, attempt, inputs, .. } => {
                self.attempts.insert(*run, *attempt);
                self.log(*attempt, &format!("bringing its inputs ({})", inputs.len()));
            }
            Effect::Launch(Launch { run, attempt, stage, slot, .. }) => {
                self.attempts.insert(*run, *attempt);
                self.log(*attempt, &format!("stage {} starts in slot {slot}", stage + 1));
            }
            Effect::Offer { launch, .. } => {
                self.attempts.insert(launch.run, launch.attempt);
                self.log(launch.attempt, "offered to the next free worker");
            }
            Effect::Kill(run) => self.log_run(*run, "killing it"),
            Effect::Release(run) => {
                self.log_run(*run, "dropping its files");
                self.attempts.remove(run);
            }
            Effect::ForgetJob(key) => drop(self.job_ids.remove(key)),
            Effect::Send(pb::AgentMessage { message: Some(Message::Report(report)) }) => {
                self.log_all(&report.returned, "returned unstarted");
                for pb::Finished { attempt, result, .. } in &report.finished {
                    let outcome = result.as_ref().and_then(|result| result.outcome.as_ref());
                    let outcome = outcome.map(describe).unwrap_or_default();
                    self.log_all(attempt, &format!("result sent: {outcome}"));
                }
            }
            _ => {}
        }
    }

    fn log_all<'a>(&self, attempts: impl IntoIterator<Item = &'a pb::AttemptId>, step: &str) {
        attempts.into_iter().for_each(|attempt| self.log((*attempt).into(), step));
    }

    fn log_run(&self, run: RunId, step: &str) {
        if let Some(attempt) = self.attempts.get(&run) {
            self.log(*attempt, step);
        }
    }

    fn log(&self, AttemptId { job, task, attempt }: AttemptId, step: &str) {
        let job = self.job_ids.get(&job).map_or_else(|| job.to_string(), u64::to_string);
        tracing::debug!("job {job} task {task} attempt {attempt}: {step}");
    }
}

fn describe(outcome: &pb::Outcome) -> String {
    let code = outcome.exit_code.map(|code| format!(", exit code {code}"));
    let signal = outcome.signal.map(|signal| format!(", signal {signal}"));
    let detail = (!outcome.detail.is_empty()).then(|| format!(", {:?}", outcome.detail));
    [Some(format!("{:?}", outcome.cause())), code, signal, detail].into_iter().flatten().collect()
}
