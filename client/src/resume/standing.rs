//! Keeps other tasks, and older jobs, off the files and objects that stand for skipped tasks.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use cluster_proto::{
    bucket::ObjectName,
    ids::{JobKey, TaskNumber},
    pb,
};
use cluster_task::layout::{TaskLayout, as_path};

use crate::{
    Client, Conflict,
    history::{DeliveredFile, History, Success},
    record::{claims::Claims, path_map::hash_path, record_folder},
};

/// What a resuming job has claimed. Its methods block.
pub struct Standing {
    job: JobKey,
    started_unix_micros: i64,
    history: History,
    record: PathBuf,
    /// The record is made after this.
    claims: Option<Claims>,
}

impl Standing {
    pub fn new(client: &Client, job: JobKey, started_unix_micros: i64) -> Self {
        let (history, record) = (History::of(client), record_folder(client, job));
        Self { job, started_unix_micros, history, record, claims: None }
    }

    /// For a task that is to be skipped. False if another task has been quicker.
    pub fn claim_done(
        &mut self,
        task: u32,
        (directory, layout): (&Path, &TaskLayout),
        success: &Success,
    ) -> io::Result<bool> {
        let mut places = Vec::new();
        for file in success.files.iter().filter(|file| file.size.is_some()) {
            let path = directory.join(layout.origin_of(as_path(&file.name)));
            let Some((folder, name)) = path.parent().zip(path.file_name()) else { continue };
            if path.exists() {
                // Only a small file has no recorded hash.
                let hash = match file.hash.is_empty() {
                    true => blake3::hash(&fs::read(&path)?).as_bytes().into(),
                    false => file.hash.clone(),
                };
                places.push((fs::canonicalize(folder)?.join(name), hash));
            }
        }
        let objects = Vec::from_iter(success.objects.iter().flat_map(|all| versions(&all.written)));
        let claims = self.claims()?;
        let due = Vec::from_iter(objects.iter().map(|(name, _)| as_due(name)));
        places.extend(objects);
        for path in places.iter().map(|(path, _)| path).chain(&due) {
            if claims.writer(path)?.is_some_and(|writer| writer != task) {
                return Ok(false);
            }
        }
        places.iter().try_for_each(|(path, _)| claims.note(path, task))?;
        claims.save()?;
        let standing = |(path, hash): (PathBuf, _)| DeliveredFile::standing(hash_path(&path), hash);
        let files = Vec::from_iter(places.into_iter().map(standing));
        let entry = Success::of_files(task.into(), self.started_unix_micros, files);
        let entries = [&entry].into_iter().filter(|entry| !entry.files.is_empty());
        self.history.add_successes(self.job, entries).map_err(io::Error::other)?;
        Ok(true)
    }

    /// For a task that is to run. Its node cannot know which objects are those of skipped tasks.
    pub fn claim_due(&mut self, task: u32, layout: &TaskLayout) -> io::Result<Option<Conflict>> {
        let plain = layout.outputs.iter().filter(|output| output.glob.is_none() && !output.is_log);
        for place in plain.map(|output| &output.place).filter(|place| place.is_in_bucket()) {
            let claims = self.claims()?;
            if let Some(skipped) = claims.writer(&place.origin)?.filter(|other| *other != task) {
                let (object, skipped) = (place.origin.clone(), TaskNumber(skipped.into()));
                return Ok(Some(Conflict::ObjectOfSkippedTask { object, skipped }));
            }
            claims.note(&as_due(&place.origin), task)?;
            claims.save()?;
        }
        Ok(None)
    }

    fn claims(&mut self) -> io::Result<&mut Claims> {
        let claims = match self.claims.take() {
            Some(claims) => claims,
            None => Claims::open(&self.record).map_err(io::Error::other)?,
        };
        let claims = self.claims.insert(claims);
        claims.refresh().map(|()| claims)
    }
}

/// Each as `s3://BUCKET/KEY`, which no canonical path is, with a hash of its ETag.
pub fn versions(written: &[pb::Object]) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    written.iter().filter_map(|pb::Object { bucket, key, etag, .. }| {
        let name = ObjectName::new(bucket, key).ok()?.to_string();
        Some((name.into(), blake3::hash(etag.as_bytes()).as_bytes().into()))
    })
}

/// What a task that runs claims. Many may, since the name can turn out to be a folder's.
fn as_due(object: &Path) -> PathBuf {
    Path::new("due").join(object)
}
