//! Applies each command to the engine, and leaves its reply for after the commit.

use cluster_proto::{identity::Caller, ids::JobKey};
use tonic::Status;

use super::{CallId, Command, Driver, JobChange, OpenCall, Reply};
use crate::{
    core::SessionId,
    engine::{self, Error},
    store,
};

impl Driver {
    pub(super) fn apply(&mut self, command: Command) -> store::Result<()> {
        let engine = &mut self.engine;
        match command {
            Command::Submit { caller, key, request, reply } => {
                let submitted = engine.submit(&caller, key, *request);
                self.reply_with(reply, submitted, move |driver, is_new| {
                    let job = driver.engine.describe_job(key)?;
                    if is_new {
                        tracing::info!("job {} submitted by {}", job.id, job.owner);
                    }
                    Ok(job)
                })?;
            }
            Command::ChangeJob { caller, key, change, reply } => {
                let changed = self.change_job(&caller, key, change);
                self.reply_with(reply, changed, move |driver, ()| driver.engine.describe_job(key))?;
            }
            Command::Cancel { caller, key, tasks, reply } => {
                let cancelled = engine.cancel(&caller, key, &tasks);
                let nodes = cancelled.map(|()| engine.core.nodes_with(key, &tasks));
                self.reply(reply, nodes)?;
            }
            Command::Remove { caller, key, reply } => {
                let removed = engine.remove(&caller, key);
                self.reply(reply, removed)?;
            }
            Command::NoteFollowed(key, reply) => {
                let noted = engine.note_followed(key).map_err(Error::from);
                self.reply(reply, noted)?;
            }
            Command::Attend { call, caller, request, reply } => {
                let opened = engine.attend(&caller, request).map(OpenCall::Attend);
                let changes = self.open(call, opened).map(|()| self.watch(JobKey(request.job)));
                self.reply(reply, changes)?;
            }
            Command::BeCollector { call, caller, request, reply } => {
                let key = JobKey(request.job);
                let opened = engine.be_collector(&caller, request).map(OpenCall::Collector);
                let changes = self.open(call, opened).map(|()| self.watch(key));
                self.reply(reply, changes)?;
            }
            Command::Tail { call, key, only, reply } => {
                let opened = engine.describe_progress(key).map(|_| {
                    engine.core.on_follower_arrived(key, only);
                    OpenCall::Tail(key, only)
                });
                let pieces = self.open(call, opened).map(|()| self.tail(key));
                self.reply(reply, pieces)?;
            }
            Command::Hello { call, hello, orders, reply } => {
                let opened = engine.hello(SessionId(call.0), *hello).map(|()| {
                    self.sessions.insert(SessionId(call.0), orders);
                    OpenCall::Session
                });
                let welcomed = self.open(call, opened);
                self.reply(reply, welcomed)?;
            }
            Command::Reports(call, reports, _permit) => {
                for report in reports {
                    engine.report(SessionId(call.0), report)?;
                }
            }
            Command::CallEnded(call) => self.close(call),
            Command::SetDrained(request, reply) => {
                engine.core.on_drain(&request.node, request.drained);
                let unknown = || Status::not_found(format!("there is no node {:?}", request.node));
                let node = engine.core.describe_node(&request.node).ok_or_else(unknown);
                self.reply(reply, node.map_err(Error::from))?;
            }
            Command::Scale(request, reply) => {
                let answer = engine.core.on_scale(*request);
                self.reply(reply, Ok(answer))?;
            }
            Command::EvictNode(name, reply) => {
                engine.core.on_evicted(&name);
                self.reply(reply, Ok(()))?;
            }
            Command::Reserve(call, reply) => {
                let admission = engine.reserve(&call.0, &call.1);
                self.reply(reply, admission)?;
            }
            Command::BeginUpload { caller, blob, size, reply } => {
                let authorised = engine.authorise_upload(&caller, blob, size);
                self.reply(reply, authorised)?;
            }
            Command::BlobStored(hash) => engine.on_blob_stored(hash),
            Command::Peer(command) => self.apply_peer(command)?,
            Command::Member(authority, command) => self.member_commands.push((authority, command)),
            Command::Ask(question) => self.replies.push(Box::new(|driver| driver.answer(question))),
            Command::Stop => {}
        }
        Ok(())
    }

    fn change_job(
        &mut self,
        caller: &Caller,
        key: JobKey,
        change: JobChange,
    ) -> engine::Result<()> {
        match change {
            JobChange::AddItems(request) => self.engine.add_items(caller, request),
            JobChange::Provide(request) => self.engine.provide(caller, request),
            JobChange::AddToRun(request) => self.engine.add_to_run(caller, request),
            JobChange::Collect(request) => self.engine.collect(caller, request),
            JobChange::SetPaused(paused) => self.engine.set_paused(caller, key, paused),
            JobChange::Settings(settings) => self.engine.change(caller, key, &settings),
            JobChange::Retry(request) => self.engine.retry(caller, request),
        }
    }

    pub(super) fn open(
        &mut self,
        call: CallId,
        opened: engine::Result<OpenCall>,
    ) -> engine::Result<()> {
        self.calls.insert(call, opened?);
        Ok(())
    }

    fn close(&mut self, call: CallId) {
        match self.calls.remove(&call) {
            Some(OpenCall::Attend(attendance)) => self.engine.leave(attendance),
            Some(OpenCall::Collector(collector)) => self.engine.stop_collecting(collector),
            Some(OpenCall::Tail(key, only)) => {
                self.engine.core.on_follower_left(key, only);
            }
            Some(OpenCall::Session) => {
                self.sessions.remove(&SessionId(call.0));
                self.engine.disconnected(SessionId(call.0));
            }
            Some(OpenCall::Exchange) => self.close_exchange(call),
            // It was refused.
            None => {}
        }
    }

    pub(super) fn reply<T: Send + 'static>(
        &mut self,
        reply: Reply<T>,
        changed: engine::Result<T>,
    ) -> store::Result<()> {
        self.reply_with(reply, changed, |_, changed| Ok(changed))
    }

    /// After the commit, `read` makes the reply.
    fn reply_with<C: Send + 'static, T: Send + 'static>(
        &mut self,
        reply: Reply<T>,
        changed: engine::Result<C>,
        read: impl FnOnce(&mut Self, C) -> engine::Result<T> + Send + 'static,
    ) -> store::Result<()> {
        if let Err(Error::Store(error)) = changed {
            return Err(error);
        }
        self.replies.push(Box::new(|driver| driver.send(reply, |driver| read(driver, changed?))));
        Ok(())
    }
}
