//! What a home remembers of a run: its definition, its lists' rows, and its sources.
//!
//! Its `spec` is as any job's. `pages` has the rows, and the sources that are blobs.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::{ids::JobKey, pb};
use cluster_task::{
    layout::{AtPath, Input, TaskLayout, as_path, checked_name},
    template::Templates,
};
use prost::Message;

use super::{claims::Claims, record_folder, write_submission};
use crate::{Client, Error, Result, steps::ByStep};

pub struct RunRecord {
    pub directory: PathBuf,
    /// Each step's templates, and the lists that it is for.
    steps: ByStep<(Templates, Vec<u32>)>,
    lists: Vec<(pb::List, HashSet<Vec<Bytes>>)>,
    /// By hash.
    sources: HashMap<Bytes, pb::File>,
}

/// Call it before `Submit`.
pub async fn record_run(
    client: &Client,
    job: JobKey,
    spec: &pb::JobSpec,
    directory: &Path,
    pages: &[pb::WorkflowPage],
    originals: &[Bytes],
) -> Result<()> {
    let mut spec = spec.clone();
    spec.steps.iter_mut().for_each(|step| step.surroundings = None);
    let folder = record_folder(client, job);
    crate::home::create_private_dir(&folder)?;
    let sources = pages.iter().flat_map(|page| &page.sources);
    let is_blob = |file: &&pb::File| file.content.as_ref().is_some_and(|it| it.blob().is_some());
    let kept = pb::WorkflowPage {
        rows: pages.iter().flat_map(|page| page.rows.clone()).collect(),
        sources: sources.filter(is_blob).cloned().collect(),
        present: Vec::new(),
    };
    let mut claims = Claims::open(&folder).map_err(Error::RecordUnwritable)?;
    let mut write = || -> io::Result<()> {
        // Through a symbolic link, a result's path may lead to one of them.
        for path in
            originals.iter().flat_map(|path| fs::canonicalize(directory.join(as_path(path))))
        {
            claims.note_input(&path)?;
        }
        claims.save()?;
        let mut file = File::create(folder.join("pages"))?;
        file.write_all(&kept.encode_to_vec())?;
        file.sync_all()
    };
    write().at(&folder).map_err(Error::RecordUnwritable)?;
    write_submission(client, job, &spec, directory).await
}

impl RunRecord {
    /// `None` if the run was started from another home.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join("spec");
        let read = || -> io::Result<Self> {
            let spec = pb::JobSpec::decode(&fs::read(&path)?[..])?;
            let page = pb::WorkflowPage::decode(Bytes::from(fs::read(folder.join("pages"))?))?;
            Self::new(spec, page).map_err(io::Error::other)
        };
        match read() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            record => record.map(Some).at(folder).map_err(Error::RecordDamaged),
        }
    }

    fn new(spec: pb::JobSpec, page: pb::WorkflowPage) -> Result<Self> {
        let step = |step: &pb::JobSpec| {
            let lists = step.step.clone().unwrap_or_default().lists;
            Templates::parse(step).map(|templates| (templates, lists))
        };
        let steps = ByStep::try_new(&spec, step)?;
        let workflow = spec.workflow.unwrap_or_default();
        let mut lists =
            Vec::from_iter(workflow.lists.into_iter().map(|list| (list, HashSet::new())));
        for rows in page.rows {
            if let Some((list, known)) = lists.get_mut(rows.list as usize) {
                known.extend(rows.values.chunks(list.columns.len().max(1)).map(<[Bytes]>::to_vec));
            }
        }
        let hash = |file: &pb::File| file.content.clone().unwrap_or_default().hash;
        let sources = page.sources.into_iter().map(|file| (hash(&file), file)).collect();
        Ok(Self { directory: as_path(&workflow.directory).to_owned(), steps, lists, sources })
    }

    /// Those that no task reads where they are.
    pub fn blob_sources(&self) -> impl Iterator<Item = &pb::File> {
        self.sources.values().filter(|file| file.local_source.is_empty())
    }

    pub fn source_with(&self, content: &pb::Content) -> Option<&pb::File> {
        self.sources.get(&content.hash)
    }

    /// A task's paths, if its values are rows of this home's lists.
    pub fn layout(&self, task: &pb::Task) -> Result<TaskLayout, String> {
        let foreign = || "its values are not those of the workflow that this home ran".to_owned();
        let ((templates, lists), item) =
            self.steps.of(task).zip(task.item.as_ref()).ok_or_else(foreign)?;
        let mut values = &item.values[..];
        for list in lists {
            let (list, known) = self.lists.get(*list as usize).ok_or_else(foreign)?;
            let row = values.split_off(..list.columns.len()).ok_or_else(foreign)?;
            if !known.contains(row) && !may_have_been_made(list, row) {
                return Err(foreign());
            }
        }
        let layout = TaskLayout::new(templates, task.number, &item.values)?;
        let stays = layout.outputs.iter().all(|output| output.place.origin == output.place.scratch);
        if stays { Ok(layout) } else { Err(foreign()) }
    }
}

/// The rows of a `files` list over a step's outputs are known only to the coordinator.
fn may_have_been_made(list: &pb::List, row: &[Bytes]) -> bool {
    let ([value], Ok(glob)) = (row, Input::fixed(&list.files)) else { return false };
    checked_name(value).is_ok_and(|name| glob.may_hold(name))
}
