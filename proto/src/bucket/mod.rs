//! Reads and writes objects in S3 buckets, in bounded memory.

mod error;
mod name;
mod read;
mod settings;
mod small;
mod write;

use std::{collections::HashMap, sync::Arc};

pub use error::{BucketError, Problem};
pub use name::{ObjectName, SCHEME, is_bucket_path};
use object_store::aws::AmazonS3;
pub use read::Object;
pub use settings::{Settings, install_cryptography, sets_key};
use tokio::sync::Mutex;
pub use write::{Occupant, PartMemory, Upload};

use crate::transfer::blocking;

/// The buckets that one set of settings reaches. Nothing is set up until one is used.
pub struct Buckets {
    settings: Arc<Settings>,
    clients: Mutex<HashMap<String, AmazonS3>>,
}

impl Buckets {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), clients: Mutex::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    async fn client(&self, name: &ObjectName) -> Result<AmazonS3, BucketError> {
        let mut clients = self.clients.lock().await;
        if let Some(client) = clients.get(name.bucket()) {
            return Ok(client.clone());
        }
        let (settings, bucket) = (self.settings.clone(), name.bucket().to_owned());
        // It reads the system's certificates.
        let client = blocking(move || settings.client(&bucket, None)).await;
        let client = client.map_err(|problem| problem.at(name))?;
        clients.insert(name.bucket().to_owned(), client.clone());
        Ok(client)
    }
}
