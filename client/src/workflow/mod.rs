//! Tells the coordinator what only this disk knows of a workflow, and sends the files that it lacks.

mod disk;
mod hashes;
mod pages;
mod sources;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::pb;
use cluster_task::{
    layout::{PathError, as_path},
    template::respell_template,
    workflow::{Disk, Graph, Mistake, name_values},
};
use futures_util::stream;

use self::{disk::Reader, hashes::Hashes};
pub use self::{
    disk::matches,
    sources::{send_all_sources, send_wanted_sources},
};
use crate::{Client, Home, Result};

/// A workflow that has been checked, with the state of its files.
pub struct NewRun {
    pub spec: pb::JobSpec,
    /// What may be mistakes, and stops nothing.
    pub doubts: Vec<Mistake>,
    pub(crate) pages: Vec<pb::WorkflowPage>,
    /// The user's own files that it reads, which no result may replace.
    pub(crate) originals: Vec<Bytes>,
}

/// Why a workflow cannot run.
#[derive(Debug, thiserror::Error)]
pub enum WorkflowError {
    #[error("{}", .0.problem)]
    Mistake(Mistake),
    #[error("cannot read {0}")]
    Unreadable(#[from] PathError),
}

impl From<Mistake> for WorkflowError {
    fn from(mistake: Mistake) -> Self {
        Self::Mistake(mistake)
    }
}

impl NewRun {
    /// `rows` has the values of each list, row after row. It hashes files, and so blocks.
    pub fn prepare(
        home: &Home,
        mut spec: pb::JobSpec,
        rows: Vec<Vec<Bytes>>,
    ) -> Result<Self, WorkflowError> {
        name_values(&mut spec)?;
        spec.steps.iter_mut().for_each(respell);
        let mut pages = pages::of_rows(&spec, rows);
        let graph = Graph::new(&spec, &pages)?;
        let directory = directory(&spec).to_owned();
        let mut hashes = Hashes::load(home, &directory);
        let mut reader = Reader::new(&directory, &mut hashes);
        let read = reader.sources(&graph.sources()).and_then(|sources| {
            pages.extend(pages::of_files(sources, |page| &mut page.sources));
            let present = reader.present(&graph.results())?;
            pages.extend(pages::of_files(present, |page| &mut page.present));
            Ok(())
        });
        let doubts = graph.doubts(|input| reader.names(input));
        hashes.save();
        read.map_err(|error| error.seen_from(&directory))?;
        graph.check(&Disk::new(pages.clone()))?;
        let after = Vec::from_iter((0..spec.steps.len()).map(|step| graph.after(step)));
        for (step, after) in spec.steps.iter_mut().zip(after) {
            step.step.get_or_insert_default().after = after;
        }
        let originals = originals(&spec, &pages, &graph);
        Ok(Self { spec, doubts, pages, originals })
    }

    /// Lets the local cluster's agent read sources where they are.
    pub(crate) fn refer_to_sources(&mut self) {
        let directory = directory(&self.spec);
        for file in self.pages.iter_mut().flat_map(|page| &mut page.sources) {
            if file.content.as_ref().is_some_and(|content| content.blob().is_some()) {
                let path: PathBuf = directory.join(as_path(&file.path));
                file.local_source = cluster_task::layout::path_bytes(&path);
            }
        }
    }

    /// Gives `visit` the tasks that would run and the notices, a page at a time. It makes no job.
    pub async fn preview<E: From<crate::Error>>(
        self,
        client: &Client,
        mut visit: impl FnMut(pb::DryRunResponse) -> Result<(), E>,
    ) -> Result<(), E> {
        client.require(cluster_proto::spec::WORKFLOW).await?;
        let first = pb::DryRunRequest { spec: Some(self.spec), page: None };
        let rest =
            self.pages.into_iter().map(|page| pb::DryRunRequest { spec: None, page: Some(page) });
        let requests = stream::iter(Vec::from_iter([first].into_iter().chain(rest)));
        let replies = client.jobs().dry_run(requests).await;
        let mut replies = replies.map_err(crate::Error::from)?.into_inner();
        while let Some(reply) = replies.message().await.map_err(crate::Error::from)? {
            visit(reply)?;
        }
        Ok(())
    }
}

/// An earlier result that a step reads is among the sources too, and is no original.
fn originals(spec: &pb::JobSpec, pages: &[pb::WorkflowPage], graph: &Graph) -> Vec<Bytes> {
    let present = pages.iter().flat_map(|page| &page.present);
    let present: HashSet<&Bytes> = present.map(|file| &file.path).collect();
    let sources = pages.iter().flat_map(|page| &page.sources).filter(|file| file.content.is_some());
    let is_result = |path: &Bytes| present.contains(path) && graph.may_make(path);
    let sources = sources.map(|file| &file.path).filter(|path| !is_result(path));
    let lists = spec.workflow.iter().flat_map(|workflow| &workflow.lists).map(|list| &list.source);
    sources.chain(lists.filter(|path| !path.is_empty())).cloned().collect()
}

/// A command that cannot be respelt has a mistake, which the graph names with its place.
fn respell(step: &mut pb::JobSpec) {
    let options = step.template_options.clone().unwrap_or_default();
    for stage in &mut step.stages {
        if let Ok(respelt) = respell_template(&stage.template, &options) {
            stage.template = respelt;
        }
    }
}

pub fn directory(spec: &pb::JobSpec) -> &Path {
    as_path(spec.workflow.as_ref().map_or(&[][..], |workflow| &workflow.directory))
}
