//! The keys that the store knows, kept in memory so that a connection need not ask it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use cluster_proto::tls::{Certificate, PublicKey};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

const CONNECTIONS_PER_IDENTITY: usize = 1_024;

#[derive(Debug, Default)]
pub struct KnownKeys(Mutex<Keys>);

#[derive(Debug, Default)]
struct Keys {
    current: HashMap<PublicKey, CurrentKey>,
    revoked: HashSet<PublicKey>,
}

#[derive(Debug)]
struct CurrentKey {
    connections: Arc<Semaphore>,
    revoked: CancellationToken,
}

/// One connection's claim on its identity.
pub struct ConnectionPermit {
    pub revoked: CancellationToken,
    _connection: OwnedSemaphorePermit,
}

impl KnownKeys {
    /// A revoked key stays revoked.
    pub fn add(&self, key: PublicKey) {
        let mut keys = self.lock();
        if !keys.revoked.contains(&key) {
            keys.current.entry(key).or_insert_with(|| CurrentKey {
                connections: Arc::new(Semaphore::new(CONNECTIONS_PER_IDENTITY)),
                revoked: Default::default(),
            });
        }
    }

    /// Refuses the key from now on, and closes its connections.
    pub fn revoke(&self, key: PublicKey) {
        let mut keys = self.lock();
        keys.revoked.insert(key);
        if let Some(current) = keys.current.remove(&key) {
            current.revoked.cancel();
        }
    }

    /// Refuses a temporary member's key from now on. The token closes its connections.
    pub fn remove(&self, key: PublicKey) -> CancellationToken {
        self.lock().current.remove(&key).map(|current| current.revoked).unwrap_or_default()
    }

    pub fn is_current(&self, key: PublicKey) -> bool {
        self.lock().current.contains_key(&key)
    }

    pub fn is_revoked(&self, Certificate { key, is_temporary, .. }: &Certificate) -> bool {
        let keys = self.lock();
        keys.revoked.contains(key) || (*is_temporary && !keys.current.contains_key(key))
    }

    pub fn revoked(&self) -> Vec<PublicKey> {
        self.lock().revoked.iter().copied().collect()
    }

    pub fn admit_connection(&self, key: PublicKey) -> anyhow::Result<ConnectionPermit> {
        let keys = self.lock();
        let Some(current) = keys.current.get(&key) else { anyhow::bail!("it was revoked") };
        let Ok(connection) = Arc::clone(&current.connections).try_acquire_owned() else {
            anyhow::bail!("it already has {CONNECTIONS_PER_IDENTITY} connections")
        };
        Ok(ConnectionPermit { revoked: current.revoked.clone(), _connection: connection })
    }

    fn lock(&self) -> MutexGuard<'_, Keys> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
