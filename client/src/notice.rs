//! What a client has to say that stops nothing.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Calls have failed for a while, and are being repeated.
    CoordinatorLost {
        address: String,
    },
    CoordinatorBack,
}
