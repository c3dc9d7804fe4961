//! Rolling the agent out over ssh: `rollout` runs on the head host, and `receiver` on each node.

mod messages;
mod receiver;
mod rollout;
mod session;

pub use self::{
    messages::{Change, Failure, Plan},
    receiver::Receiver,
    rollout::{Deployed, Rollout, own_program},
    session::Ssh,
};
