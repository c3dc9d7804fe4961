//! The sizes that both ends enforce.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The largest gRPC message. It holds a full batch and one more element of the largest size.
pub const MESSAGE_BYTES: usize = 16 * MIB;
/// A sender closes a batch once it holds this much.
pub const BATCH_BYTES: usize = MIB;
/// One input line, or all the values of an item.
pub const ITEM_BYTES: usize = MIB;
/// An encoded job specification, environment included.
pub const SPEC_BYTES: usize = 3 * MIB;
/// Output or a file up to this size travels inside messages, and lives in the store.
pub const INLINE_BYTES: usize = 16 * KIB;
/// The inline files of one task, in all. Further small files go as blobs.
pub const INLINE_FILES_BYTES: usize = 256 * KIB;
/// The encoded list of one task's inputs or outputs, or of a job's shared files.
pub const MANIFEST_BYTES: usize = 4 * MIB;
/// What one compressed chunk of a blob unpacks to.
pub const PLAIN_CHUNK_BYTES: usize = MIB;

pub const TASKS_PER_JOB: u64 = u32::MAX as u64;
pub const STAGES: usize = 64;
/// A node's slots, and one job's tasks at once on a node: each needs a worker process.
pub const TASKS_PER_NODE: u32 = 4096;
/// The blobs that a node may be fetching at once by `Peers.Exchange`.
pub const FETCHES_PER_NODE: usize = 256;
/// The deepest backlog that a node may ask for.
pub const BACKLOG: u32 = 4096;
/// The name of a job, stage, node, label or resource.
pub const NAME_BYTES: usize = 128;
/// The jobs that one job runs after.
pub const EARLIER_JOBS: usize = 1_000;
/// The end of an attempt's standard error, as a task's history keeps it.
pub const STDERR_END_BYTES: usize = 1 << 10;
