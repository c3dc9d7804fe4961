//! What the coordinator keeps on its disk: losing it, finding it damaged, and giving room back.

mod backup;
mod bucket;
mod collectors;
mod damage;
mod losses;
mod migration;
mod room;
mod secrets;

use std::{
    fs,
    path::{Path, PathBuf},
};

use cluster_proto::{
    pb::{self, get_job_request::Job::Selector, jobs_client::JobsClient},
    transport::Dialer,
};
use tonic::transport::Channel;

use crate::harness::*;

fn store_folder(fleet: &Fleet) -> PathBuf {
    fleet.home().join("coordinator/store")
}

fn blob_count(fleet: &Fleet) -> usize {
    let folders = [store_folder(fleet).join("blobs"), fleet.home().join("coordinator/cache")];
    folders.iter().map(|folder| files_under(folder).len()).sum()
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

async fn jobs_client(fleet: &Fleet) -> JobsClient<Channel> {
    JobsClient::new(Dialer::tls(fleet.home().join("identity")).connect().await.unwrap())
}

async fn find_job(jobs: &mut JobsClient<Channel>, id: &str) -> pb::Job {
    let request = pb::GetJobRequest { job: Some(Selector(id.to_owned())) };
    jobs.get_job(request).await.unwrap().into_inner()
}
