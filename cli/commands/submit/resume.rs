//! What `--resume` compares: the job's folder and variables, and what an earlier job has done.

use std::{env, path::PathBuf};

use cluster_client::{Client, Resume};
use cluster_proto::{bucket::sets_key, spec::Spec};
use cluster_task::key::Environment;

use super::Args;
use crate::{
    error::{Error, Result},
    slurm,
};

/// `None` without `--resume` or `--incremental`.
pub async fn load(client: &Client, args: &Args, spec: &Spec) -> Result<Option<Resume>> {
    if args.incremental {
        let (directory, environment) = (files_directory(spec)?, environment(args)?);
        let stores = slurm::stores_with_name(client, &spec.wire().name).await?;
        let sources = Vec::from_iter(stores.iter().map(|store| store.client.clone()));
        let resume = Resume::load_namesakes(client, &sources, spec, directory, environment);
        return Ok(Some(resume.await?));
    }
    let Some(selector) = &args.resume else { return Ok(None) };
    let (directory, environment) = (files_directory(spec)?, environment(args)?);
    let store = slurm::store_to_resume(client, selector).await?;
    let earlier = (&store.client, selector.as_str());
    Resume::load(client, earlier, spec, directory, environment).await.map(Some).map_err(|error| {
        let error = Error::from(error);
        let hint = "--resume takes an earlier job: its id, its name or `last`";
        if error.hint.is_some() { error } else { error.hint(hint) }
    })
}

/// Keys to buckets expire, so they do not count in a job that declares what it reads or writes.
pub fn environment(args: &Args) -> Result<Environment> {
    let (mut entries, files) = (args.surroundings.explicit_environment()?, &args.files);
    if [&files.inputs, &files.outputs, &files.shared].iter().any(|paths| !paths.is_empty()) {
        entries.retain(|entry| !sets_key(entry));
    }
    Ok(Environment::new(&entries))
}

/// What the paths of a job's files start from.
pub fn files_directory(spec: &Spec) -> Result<PathBuf> {
    let directory = if spec.has_files() { env::current_dir() } else { Ok(PathBuf::new()) };
    directory.map_err(|error| Error::usage(format!("cannot find the current directory: {error}")))
}
