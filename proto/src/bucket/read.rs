//! Finds objects, and downloads one version of each.

use std::{fs::File, ops::Range, os::unix::fs::FileExt, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    GetOptions, GetResult, ObjectMeta, ObjectStore,
    aws::AmazonS3,
    list::{PaginatedListOptions, PaginatedListStore},
};

use super::{BucketError, Buckets, ObjectName, Problem};
use crate::{pb, transfer::blocking};

/// One connection gets only so much from S3, so a large object comes in several ranges at once.
const RANGE_BYTES: u64 = 32 << 20;
const RANGES_AT_ONCE: usize = 4;
const WRITE_BYTES: usize = 512 << 10;

/// One version of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub name: ObjectName,
    pub size: u64,
    /// Without its quotes.
    pub etag: String,
    pub modified_unix_seconds: i64,
}

impl Object {
    pub(super) fn new(name: ObjectName, meta: &ObjectMeta) -> Result<Self, BucketError> {
        let etag = bare_etag(meta.e_tag.as_deref()).map_err(|problem| problem.at(&name))?;
        let modified_unix_seconds = meta.last_modified.timestamp();
        Ok(Self { name, size: meta.size, etag, modified_unix_seconds })
    }

    /// Whether it is what a task wrote.
    pub fn is(&self, written: &pb::Object) -> bool {
        (self.size, &self.etag) == (written.size, &written.etag)
    }
}

pub(super) fn bare_etag(etag: Option<&str>) -> Result<String, Problem> {
    let etag = etag.map(|etag| etag.trim_matches('"').to_owned());
    etag.ok_or_else(|| Problem::Refused("it gives no ETag".into()))
}

pub(super) fn quoted(etag: &str) -> String {
    format!("\"{etag}\"")
}

/// `None` if there is no such object, or no such bucket.
pub(super) async fn head(
    client: &AmazonS3,
    name: &ObjectName,
) -> Result<Option<GetResult>, Problem> {
    let options = GetOptions { head: true, ..GetOptions::default() };
    match client.get_opts(&name.key, options).await.map_err(Problem::from) {
        Err(Problem::NoObject) => Ok(None),
        found => found.map(Some),
    }
}

impl Buckets {
    pub async fn find(&self, name: &ObjectName) -> Result<Option<Object>, BucketError> {
        let client = self.client(name).await?;
        match head(&client, name).await {
            Ok(found) => found.map(|found| Object::new(name.clone(), &found.meta)).transpose(),
            // The reply to HEAD has no body, which is where the reason would be.
            Err(vague @ (Problem::Denied(_) | Problem::Refused(_))) => {
                let told = client.get_opts(&name.key, GetOptions::default()).await.err();
                Err(told.map_or(vague, Problem::from).at(name))
            }
            Err(problem) => Err(problem.at(name)),
        }
    }

    /// Up to `most` objects that are `wanted`, of those in `folder` whose names begin with `start`.
    pub async fn list(
        &self,
        folder: &ObjectName,
        start: &str,
        most: usize,
        wanted: impl Fn(&ObjectName) -> bool,
    ) -> Result<Vec<Object>, BucketError> {
        let client = self.client(folder).await?;
        let slash = if folder.key().is_empty() { "" } else { "/" };
        let prefix = format!("{}{slash}{start}", folder.key());
        let (mut objects, mut page_token) = (Vec::new(), None);
        loop {
            let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
            let page = client.list_paginated(Some(&prefix), options).await;
            let page = page.map_err(|error| Problem::from(error).at(folder))?;
            for meta in &page.result.objects {
                let name = folder.with_key(meta.location.clone());
                if name == *folder || !wanted(&name) {
                    continue;
                }
                // The empty object `a/`, by which consoles mark a folder, is listed as `a`.
                match meta.size {
                    0 => objects.extend(self.find(&name).await?),
                    _ => objects.push(Object::new(name, meta)?),
                }
            }
            if objects.len() > most {
                return Err(Problem::TooMany(most).at(folder));
            }
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Writes exactly that version into an empty file, or fails.
    pub async fn download(&self, object: &Object, into: Arc<File>) -> Result<(), BucketError> {
        let client = self.client(&object.name).await?;
        let starts = stream::iter((0..object.size).step_by(RANGE_BYTES as usize));
        let ranges = starts.map(|start| Ok(start..object.size.min(start + RANGE_BYTES)));
        let download = |range| download_range(&client, object, range, &into);
        ranges.try_for_each_concurrent(RANGES_AT_ONCE, download).await.map_err(|problem| {
            match problem {
                Problem::NoObject => Problem::Changed.at(&object.name),
                problem => problem.at(&object.name),
            }
        })
    }
}

async fn download_range(
    client: &AmazonS3,
    object: &Object,
    range: Range<u64>,
    into: &Arc<File>,
) -> Result<(), Problem> {
    let options = GetOptions {
        if_match: Some(quoted(&object.etag)),
        range: Some(range.clone().into()),
        ..GetOptions::default()
    };
    let reply = client.get_opts(&object.name.key, options).await?;
    if bare_etag(reply.meta.e_tag.as_deref())? != object.etag {
        return Err(Problem::Changed);
    }
    let (mut pieces, mut buffer, mut at) = (reply.into_stream(), Vec::new(), range.start);
    loop {
        let piece = pieces.try_next().await?;
        buffer.extend_from_slice(piece.as_deref().unwrap_or_default());
        if buffer.len() >= WRITE_BYTES || piece.is_none() {
            let (file, offset) = (into.clone(), at);
            at += buffer.len() as u64;
            buffer = blocking(move || file.write_all_at(&buffer, offset).map(|()| buffer)).await?;
            buffer.clear();
        }
        match piece {
            Some(_) => {}
            None if at == range.end => return Ok(()),
            None => return Err(Problem::ServerFailed("a reply has the wrong length".into())),
        }
    }
}
