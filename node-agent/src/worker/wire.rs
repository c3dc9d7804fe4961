//! The messages between the agent and a worker. Both run the same binary, so these are free to
//! change in any release.

use std::{
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use bytes::{BufMut, Bytes, BytesMut};
use cluster_proto::pb;
use prost::{Message, Oneof};
use tokio_util::codec::LengthDelimitedCodec;

/// As `TaskResult.killed_processes` has it.
const MOST_NAMED: usize = 8;

pub fn note_killed(names: &mut Vec<String>, name: &str) {
    if names.len() < MOST_NAMED && !names.iter().any(|named| named == name) {
        names.push(name.to_owned());
    }
}

/// Reads what [`frame`] writes.
pub fn frames() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_codec()
}

/// Appends a message, after its length.
pub fn frame(message: &impl Message, into: &mut BytesMut) {
    into.put_u32(message.encoded_len() as u32);
    // Encoding fails only for lack of room, and this buffer grows.
    let _ = message.encode(into);
}

/// Takes the next offer out of their pipe, without waiting.
pub fn read_offer(pipe: impl AsFd) -> Option<Offer> {
    let mut packet = [0; rustix::pipe::PIPE_BUF];
    let count = rustix::io::read(pipe, &mut packet).ok().filter(|count| *count > 0)?;
    Offer::decode(&packet[..count]).ok()
}

/// The files in which a run's standard output and error go on, once too large for messages.
pub fn spill_paths(prefix: &Path, run: u64) -> [PathBuf; 2] {
    ["stdout", "stderr"].map(|stream| prefix.with_extension(format!("{run}.{stream}")))
}

#[derive(Message)]
pub struct Request {
    #[prost(oneof = "Order", tags = "1, 2, 3, 4")]
    pub order: Option<Order>,
}

#[derive(Oneof)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Order {
    /// The stages that follow belong to this job.
    #[prost(message, boxed, tag = "1")]
    Job(Box<Job>),
    #[prost(message, tag = "2")]
    Stage(Stage),
    /// This and the next name a run, and are ignored if they crossed with the end of its stage.
    #[prost(uint64, tag = "3")]
    Kill(u64),
    /// Answer once there is output past these offsets.
    #[prost(message, tag = "4")]
    Read(Offsets),
}

#[derive(Clone, Message)]
pub struct Job {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(message, required, tag = "2")]
    pub spec: pb::JobSpec,
    #[prost(string, tag = "3")]
    pub node: String,
    /// Where tasks run if the node lacks the job's own choice.
    #[prost(bytes = "bytes", tag = "4")]
    pub spare_directory: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub spill_prefix: Bytes,
    /// Relative to the agent. It cannot be undone, so one worker's jobs all have the same.
    #[prost(uint32, tag = "6")]
    pub nice: u32,
    /// The limit on open files that the agent started with, before it raised its own.
    #[prost(uint64, optional, tag = "7")]
    pub open_files: Option<u64>,
    #[prost(bytes = "bytes", tag = "8")]
    pub images_directory: Bytes,
    /// The cgroup that was delegated to the agent; empty for none.
    #[prost(bytes = "bytes", tag = "9")]
    pub cgroups: Bytes,
    #[prost(fixed64, tag = "10")]
    pub key: u64,
}

#[derive(Message)]
pub struct Stage {
    #[prost(uint64, tag = "1")]
    pub run: u64,
    #[prost(uint64, tag = "2")]
    pub task: u64,
    #[prost(uint32, tag = "3")]
    pub attempt: u32,
    #[prost(uint32, tag = "4")]
    pub stage: u32,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub values: Vec<Bytes>,
    #[prost(uint32, tag = "6")]
    pub slot: u32,
    #[prost(uint32, tag = "7")]
    pub cpus: u32,
    /// The value of `CUDA_VISIBLE_DEVICES`; empty to leave it alone.
    #[prost(string, tag = "8")]
    pub gpus: String,
    #[prost(uint64, optional, tag = "9")]
    pub timeout_micros: Option<u64>,
    /// 0 for no limit.
    #[prost(uint64, tag = "30")]
    pub memory_bytes: u64,
    /// Empty if the task has no scratch directory.
    #[prost(bytes = "bytes", tag = "10")]
    pub scratch: Bytes,
    /// A file for standard input; empty for none.
    #[prost(bytes = "bytes", tag = "11")]
    pub stdin: Bytes,
    /// For a resident that takes frames.
    #[prost(bytes = "bytes", tag = "60")]
    pub request: Bytes,
    /// What earlier stages wrote, which this one adds to.
    #[prost(message, required, tag = "12")]
    pub output: Output,
}

/// A stage for any worker whose own has just succeeded, which fills in its slot and GPUs.
#[derive(Message)]
pub struct Offer {
    #[prost(message, required, tag = "1")]
    pub stage: Stage,
    /// On the clock of `sys::now`.
    #[prost(uint64, tag = "2")]
    pub start_by_micros: u64,
}

#[derive(Clone, Copy, Message)]
pub struct Offsets {
    #[prost(uint64, tag = "3")]
    pub run: u64,
    #[prost(uint64, tag = "1")]
    pub stdout: u64,
    #[prost(uint64, tag = "2")]
    pub stderr: u64,
}

#[derive(Message)]
pub struct Output {
    #[prost(message, required, tag = "1")]
    pub stdout: Stream,
    #[prost(message, required, tag = "2")]
    pub stderr: Stream,
}

/// All that a task wrote to one stream: either here, or in its spill file.
#[derive(Message)]
pub struct Stream {
    #[prost(bytes = "vec", tag = "1")]
    pub inline: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub spilled_bytes: u64,
}

/// Live output, a notice for the job's owner, or the end of the stage.
#[derive(Message)]
pub struct Reply {
    #[prost(message, repeated, tag = "1")]
    pub pieces: Vec<pb::LiveOutput>,
    #[prost(message, optional, tag = "2")]
    pub ended: Option<Ended>,
    #[prost(string, tag = "3")]
    pub notice: String,
    /// The last word of a dismissed worker whose resident has left a line that answers no item.
    #[prost(bool, tag = "4")]
    pub out_of_step: bool,
}

#[derive(Message)]
pub struct Ended {
    #[prost(message, required, tag = "1")]
    pub outcome: pb::Outcome,
    #[prost(message, required, tag = "2")]
    pub usage: pb::StageUsage,
    #[prost(message, required, tag = "3")]
    pub output: Output,
    /// Set if the stage ran in the job's spare directory: whether anything is in that now.
    #[prost(bool, optional, tag = "4")]
    pub spare_directory_filled: Option<bool>,
    /// The worker exits: a process would not die, or the node is short of processes.
    #[prost(bool, tag = "5")]
    pub retiring: bool,
    /// The names of processes that the command left running, and that were killed.
    #[prost(string, repeated, tag = "6")]
    pub killed: Vec<String>,
    /// The stage, handed back because the node is short of something that it takes to start.
    #[prost(message, optional, boxed, tag = "7")]
    pub postponed: Option<Box<Stage>>,
    /// The run of the offer that the worker starts next.
    #[prost(uint64, optional, tag = "8")]
    pub took: Option<u64>,
    /// The run of one that it read too late.
    #[prost(uint64, optional, tag = "9")]
    pub declined: Option<u64>,
}
