//! For callers that have yet to move to [`cluster_client::home`].

use std::{ops::Deref, path::Path};

pub use cluster_client::home::{create_private_dir, host_name};

use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Home(cluster_client::Home);

impl Home {
    pub fn locate() -> Result<Self> {
        Ok(Self(cluster_client::Home::locate()?))
    }

    pub fn at(root: &Path) -> Result<Self> {
        Ok(Self(cluster_client::Home::at(root)?))
    }
}

impl Deref for Home {
    type Target = cluster_client::Home;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl From<cluster_client::Home> for Home {
    fn from(home: cluster_client::Home) -> Self {
        Self(home)
    }
}
