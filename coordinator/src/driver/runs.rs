//! The commands that only workflows need.

use blake3::Hash;
use cluster_proto::{identity::Caller, ids::JobKey, pb};

use super::{Driver, Reply};
use crate::{
    engine::Error,
    store::{self, Reader},
};

pub enum RunCommand {
    AddPage(Caller, pb::AddToRunRequest, Reply<pb::Job>),
    /// A connection to the store for the caller alone.
    OpenReader(Reply<Reader>),
    /// Whether the cluster is thought to have a blob of this size.
    MayHave(Hash, u64, Reply<bool>),
}

impl Driver {
    pub(super) fn apply_to_run(&mut self, command: RunCommand) -> store::Result<()> {
        match command {
            RunCommand::AddPage(caller, request, reply) => {
                let (key, added) = (JobKey(request.job), self.engine.add_to_run(&caller, request));
                if let Err(Error::Store(error)) = added {
                    return Err(error);
                }
                self.replies.push(Box::new(move |driver| {
                    driver
                        .send(reply, |driver| added.and_then(|()| driver.engine.describe_job(key)))
                }));
            }
            RunCommand::OpenReader(reply) => {
                self.send(reply, |driver| Ok(driver.engine.store.open_reader()?))
            }
            RunCommand::MayHave(hash, size, reply) => {
                self.send(reply, |driver| Ok(driver.engine.may_have(hash, size)))
            }
        }
        Ok(())
    }
}
