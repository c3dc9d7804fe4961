//! The connection for bulk data, dialled when first needed and again after a break.

use std::time::Duration;

use tokio::sync::Mutex;
use tonic::{Code, Status, transport::Channel};

use super::TransferError;
use crate::{
    limits,
    pb::blobs_client::BlobsClient,
    transport::{self, Dialer},
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Link {
    pub(super) dialer: Dialer,
    pub(super) patient: bool,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    client: Option<BlobsClient<Channel>>,
    /// Counts connections, so that the end of an old one does not close its successor.
    generation: u64,
}

impl Link {
    pub(super) fn new(dialer: Dialer, patient: bool) -> Self {
        Self { dialer, patient, current: Mutex::default() }
    }

    /// Makes one call. If the connection breaks, the next call gets a new one.
    pub(super) async fn call<T, F>(
        &self,
        call: impl FnOnce(BlobsClient<Channel>) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let (client, generation) = self.connect().await?;
        let reply = call(client).await;
        if reply.as_ref().is_err_and(transport::is_transient) {
            let mut current = self.current.lock().await;
            if current.generation == generation {
                current.client = None;
            }
        }
        reply.map(tonic::Response::into_inner)
    }

    async fn connect(&self) -> Result<(BlobsClient<Channel>, u64), Status> {
        let mut current = self.current.lock().await;
        if let Some(client) = &current.client {
            return Ok((client.clone(), current.generation));
        }
        let channel = self.dialer.connect().await.map_err(|error| {
            let is_final = if self.patient { error.ends_an_agent() } else { !error.is_transient() };
            Status::new(
                if is_final { Code::Unauthenticated } else { Code::Unavailable },
                error.to_string(),
            )
        })?;
        let client = BlobsClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
        *current = Current { client: Some(client.clone()), generation: current.generation + 1 };
        Ok((client, current.generation))
    }
}

/// The pauses between tries at one transfer.
pub(super) struct Retries {
    pause: Duration,
    patient: bool,
}

impl Retries {
    pub(super) fn new(patient: bool) -> Self {
        Self { pause: FIRST_PAUSE, patient }
    }

    /// Waits until the next try is due, or returns the error if there should be none.
    pub(super) async fn after(&mut self, error: TransferError) -> Result<(), TransferError> {
        if !error.is_transient() || (self.pause >= LONGEST_PAUSE && !self.patient) {
            return Err(error);
        }
        tokio::time::sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }
}
