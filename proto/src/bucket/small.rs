//! Requests that need no file: small objects, and deletions.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectStore, PutMode};

use super::{BucketError, Buckets, ObjectName, Problem};

const SMALL_BYTES: u64 = 64 << 10;

impl Buckets {
    /// `None` if the bucket is there and the object is not.
    pub async fn read_small(&self, name: &ObjectName) -> Result<Option<Bytes>, BucketError> {
        let client = self.client(name).await?;
        let read = async {
            let reply = client.get_opts(&name.key, GetOptions::default()).await?;
            match reply.meta.size {
                ..=SMALL_BYTES => Ok(reply.bytes().await?),
                _ => Err(Problem::Refused("the object is too large".into())),
            }
        };
        match read.await {
            Err(Problem::NoObject) => Ok(None),
            read => read.map(Some).map_err(|problem| problem.at(name)),
        }
    }

    /// Leaves an object that is there already as it is, unless conditional writes are turned off.
    pub async fn create_small(&self, name: &ObjectName, data: Bytes) -> Result<(), BucketError> {
        let client = self.client(name).await?;
        let is_conditional = self.settings.writes_conditionally();
        let mode = if is_conditional { PutMode::Create } else { PutMode::Overwrite };
        match client.put_opts(&name.key, data.into(), mode.into()).await.map_err(Problem::from) {
            Ok(_) | Err(Problem::Changed) => Ok(()),
            Err(problem) => Err(problem.at(name)),
        }
    }

    /// Of objects in one bucket. One that is not there counts as deleted.
    pub async fn delete(&self, names: &[ObjectName]) -> Result<(), BucketError> {
        let Some(first) = names.first() else { return Ok(()) };
        let keys: Vec<_> = names.iter().map(|name| Ok(name.key.clone())).collect();
        let deleted = self.client(first).await?.delete_stream(stream::iter(keys).boxed());
        let deleted = deleted.map(|deleted| match deleted.map_err(Problem::from) {
            Ok(_) | Err(Problem::NoObject) => Ok(()),
            Err(problem) => Err(problem.at(first)),
        });
        deleted.try_collect().await
    }
}
