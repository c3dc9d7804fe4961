//! `--resume`: finds what an earlier job has done.

use std::sync::Arc;

use cluster_client::{Client, Resume};
use cluster_task::template::Templates;

use crate::error::{Error, Result};

pub async fn load(client: &Client, selector: &str, templates: Arc<Templates>) -> Result<Resume> {
    Resume::load(client, selector, templates).await.map_err(|error| {
        let error = Error::from(error);
        let hint = "--resume takes an earlier job: its id, its name or `last`";
        if error.hint.is_some() { error } else { error.hint(hint) }
    })
}
