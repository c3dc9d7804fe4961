//! What matters more than how the slots were used: failures, a long wait to start, and repeats.

use cluster_proto::pb;

use super::{JobContext, node_time::NodeTime, tally::Tally, verdict::Judgement};
use crate::{
    monitor::units::time,
    render::{self, count},
};

/// A shorter wait is only the cost of submitting.
const LEAST_QUEUED_SECONDS: f64 = 1.0;

pub fn add(judgement: &mut Judgement, tally: &Tally, node_time: &NodeTime, context: &JobContext) {
    if tally.repeated_attempts > 0 {
        judgement.explanation += &format!(
            " Tasks were tried again {}, and only each one's last attempt is measured.",
            count(tally.repeated_attempts, "time"),
        );
    }
    if let Some((remark, advice)) = long_queue(node_time, context) {
        judgement.explanation.insert_str(0, &format!("{remark} "));
        judgement.advice.insert(0, advice.to_owned());
    }
    if let Some((remark, advice)) = mostly_failed(tally, &context.job) {
        judgement.explanation.insert_str(0, &format!("{remark} "));
        // Tasks that work may use their slots quite differently.
        judgement.advice = vec![advice];
    }
}

fn long_queue(node_time: &NodeTime, context: &JobContext) -> Option<(String, &'static str)> {
    let queued = context.queued_seconds();
    if queued < node_time.elapsed.max(LEAST_QUEUED_SECONDS) {
        return None;
    }
    let remark =
        format!("The job spent most of its time, {}, queued before any task ran.", time(queued));
    let spec = context.spec.wire();
    let advice = if !spec.also_after_jobs.is_empty() {
        "With --after, it can start only when the jobs before it end."
    } else if spec.after_job != 0 {
        "With --after, it can start only when the job before it ends."
    } else {
        "While a job is queued, `cluster status` says why. If other jobs have the slots, raise \
         --priority or add nodes."
    };
    Some((remark, advice))
}

fn mostly_failed(tally: &Tally, job: &pb::Job) -> Option<(String, String)> {
    let failed: u64 = tally.failures.values().map(|group| group.count).sum();
    let commonest = tally.failures.values().max_by_key(|group| group.count);
    let commonest = commonest.filter(|_| failed > tally.succeeded)?;
    let remark = format!(
        "{failed} of {} failed, most often: {}.",
        count(failed + tally.succeeded, "task"),
        render::excerpt(render::describe_outcome(&commonest.first).as_bytes(), 60),
    );
    let first_step = match commonest.first.cause() {
        pb::Cause::TimedOut => "Raise --timeout, or find what the tasks hang on.",
        _ => "Fix the failures first.",
    };
    let example = commonest.examples.first()?;
    Some((remark, format!("{first_step} `cluster logs {} {example}` shows one's output.", job.id)))
}
