//! What a client has to say that stops nothing.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Calls have failed for a while, and are being repeated.
    CoordinatorLost {
        address: String,
    },
    CoordinatorBack,
    /// Only the home that submitted the job can send its inputs.
    InputsElsewhere {
        job: u64,
    },
    /// The inputs of a detached job cannot be read until the job before it has delivered.
    InputsDeferred {
        job: u64,
    },
    /// The job is somebody else's, so its outputs are not collected.
    OutputsLeft {
        job: u64,
        owner: String,
    },
    WaitingToDeliver,
    /// The job to be resumed has not ended, so both may run what it has left.
    ResumedJobUnfinished {
        job: u64,
    },
    /// Their output was not kept, so these blocks run again.
    PrintedBlocksRunAgain {
        blocks: u64,
    },
}
