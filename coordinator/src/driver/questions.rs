//! Answers questions, just after a commit.

use cluster_proto::{
    ids::{JobKey, TaskNumber},
    pb::{self, NodeState},
};

use super::{Backlog, Cancellation, Driver, Question, ReaderTurn, Reply, Snapshot, status_of};
use crate::engine::Result;

impl Driver {
    pub(super) fn answer(&mut self, question: Question) {
        match question {
            Question::Job(caller, request, reply) => self.send(reply, |Self { engine, .. }| {
                let key = engine.find_job(&caller, request)?;
                engine.describe_job(key)
            }),
            Question::Backlog(key, reply) => self.send(reply, |driver| {
                let pending =
                    driver.engine.describe_progress(key)?.tasks.unwrap_or_default().pending;
                let queued = driver.engine.core.queued_tasks(key);
                Ok(Backlog { pending, queued, changes: driver.watch(key) })
            }),
            Question::Cancellation { key, tasks, nodes, reply } => {
                self.send(reply, |driver| driver.cancellation(key, &tasks, nodes));
            }
            Question::FirstPage(mut position, reply) => self.send(reply, |driver| {
                let (key, mut page) = (JobKey(position.job), driver.engine.watch(&mut position)?);
                page.response.job.get_or_insert_default().spec =
                    driver.engine.describe_job(key)?.spec;
                Ok((page, position, driver.watch(key)))
            }),
            Question::NextPage(mut position, reply) => {
                self.send(reply, |driver| Ok((driver.engine.watch(&mut position)?, position)));
            }
            Question::ListJobs(request, reader, reply) => self.send(reply, |driver| {
                Ok((driver.engine.job_listing(request)?, driver.snapshot(reader)?))
            }),
            Question::ListTasks(request, reader, reply) => self.send(reply, |driver| {
                Ok((driver.engine.task_listing(&request)?, driver.snapshot(reader)?))
            }),
            Question::Nodes { after_name, limit, reply } => self.send(reply, |driver| {
                let mut rest = driver.engine.core.describe_nodes(&after_name);
                let nodes = rest.by_ref().take(limit).collect();
                Ok(pb::ListNodesResponse { nodes, more: rest.next().is_some() })
            }),
            Question::Cluster(reply) => self.send(reply, |driver| {
                let mut cluster = driver.engine.describe_cluster();
                let totals = cluster.totals.get_or_insert_default();
                totals.commits = driver.commits;
                totals.commit_micros = driver.commit_time.as_micros() as u64;
                Ok(cluster)
            }),
            Question::IsBusy(reply) => self.send(reply, |driver| Ok(driver.engine.is_busy())),
            Question::Reader(reply) => {
                self.send(reply, |driver| Ok(driver.engine.store.open_reader()?))
            }
            Question::MayHave(hash, size, reply) => {
                self.send(reply, |driver| Ok(driver.engine.may_have(hash, size)))
            }
            Question::MayDownload(caller, blob, reply) => {
                self.send(reply, |driver| driver.engine.authorise_download(&caller, blob));
            }
            Question::MayReadEarly(node, blob, reply) => {
                self.send(reply, |driver| driver.engine.authorise_early_read(&node, blob));
            }
        }
    }

    pub(super) fn send<T>(&mut self, reply: Reply<T>, read: impl FnOnce(&mut Self) -> Result<T>) {
        let answer = read(self).map_err(|error| status_of(error, self.engine.store.path()));
        // The caller may have hung up.
        reply.send(answer).ok();
    }

    fn cancellation(
        &mut self,
        key: JobKey,
        tasks: &[TaskNumber],
        mut nodes: Vec<String>,
    ) -> Result<Cancellation> {
        let core = &self.engine.core;
        let running: std::collections::HashSet<String> =
            core.nodes_with(key, tasks).into_iter().collect();
        // A node that was lost meanwhile has no task any more, but has confirmed nothing either.
        let is_lost = |name: &str| {
            core.describe_node(name).is_some_and(|node| node.state() == NodeState::Lost)
        };
        nodes.retain(|name| running.contains(name) || is_lost(name));
        let job = Some(self.engine.describe_job(key)?);
        Ok(Cancellation {
            response: pb::CancelResponse { job, unconfirmed_nodes: nodes },
            changes: (!running.is_empty()).then(|| self.watch(key)),
        })
    }

    fn snapshot(&self, mut turn: ReaderTurn) -> Result<Snapshot> {
        if turn.is_none() {
            *turn = Some(self.engine.store.open_reader()?);
        }
        let snapshot = Snapshot(turn);
        snapshot.reader().begin_snapshot()?;
        Ok(snapshot)
    }
}
