//! `--results DIR`: each task's output as files, in a folder named after its values.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use cluster_proto::{pb, transfer::blocking};
use cluster_task::template::contains_placeholder;
use rustix::{
    fs::{Access, Mode, OFlags, mkdirat, openat},
    io::Errno,
};

use super::content::Contents;
use crate::{
    error::{Error, Result},
    local_folder::local_folder,
    render::{self, printable},
};

/// A file's name may have 255 bytes, and this leaves room for a task's number.
const NAME_BYTES: usize = 240;
/// Half of what a path may have, so that other programs can open the files.
const PATH_BYTES: usize = 2048;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Results {
    path: PathBuf,
    root: Arc<OwnedFd>,
    mentioned_equals: bool,
    mentioned_missing: bool,
}

/// Refuses the other things that GNU parallel's option takes, which would become odd folders.
pub fn check_folder(path: PathBuf) -> Result<PathBuf, String> {
    let path = local_folder(path)?;
    let text = path.as_os_str().as_bytes();
    let options = pb::TemplateOptions { columns: u32::MAX, ..Default::default() };
    if path.is_dir() {
        Ok(path)
    } else if [".csv", ".tsv", ".json"].iter().any(|end| text.ends_with(end.as_bytes())) {
        Err("it takes a folder; --json prints a table".into())
    } else if contains_placeholder(text, &options) {
        Err("it takes one folder for all tasks; to name a file, redirect in the template".into())
    } else {
        Ok(path)
    }
}

impl Results {
    pub fn create(path: &Path) -> Result<Self> {
        let open = || {
            fs::create_dir_all(path)?;
            rustix::fs::access(path, Access::WRITE_OK)?;
            io::Result::Ok(rustix::fs::open(path, FOLDER, Mode::empty())?)
        };
        let root = open().map_err(|error| Error::usage(unwritable(path, &[], &error)))?.into();
        Ok(Self { path: path.into(), root, mentioned_equals: false, mentioned_missing: false })
    }

    /// `outputs` are standard output and standard error, where the job has them. Without both,
    /// or if nothing ran, the files of an earlier run stay.
    pub async fn save(
        &mut self,
        task: &pb::Task,
        views: &render::TaskViews,
        outputs: [Option<&pb::Content>; 2],
        contents: &Contents,
        is_only_copy: bool,
    ) -> Result<()> {
        let (values, names) = views.values(task);
        let mut parts = match (values, views.step(task)) {
            (_, Some(step)) => {
                let values = [&[Bytes::from(step.to_owned())], values].concat();
                folder_of(&values, &[&[Bytes::from("step")], names].concat())
            }
            ([], None) => vec![task.number.to_string().into()],
            _ => folder_of(values, names),
        };
        let holder = self.holder(&parts).await;
        if task.state() == pb::TaskState::Skipped && holder.is_none() {
            self.mention_missing(task.number);
        }
        let [Some(stdout), Some(stderr)] = outputs else { return Ok(()) };
        if render::usage(task).is_none() && stdout.size + stderr.size == 0 {
            return Ok(());
        }
        // The folder itself says whose it is, since `retry` hears only of the tasks that run again.
        if let Some(other) = holder.filter(|holder| *holder != task.number && !values.is_empty())
            && contents.values_of(other).await? == values
        {
            self.set_apart(&mut parts, task.number);
        }
        let failed = |error| Error::failure(unwritable(&self.path, &parts, &error));
        let (root, inside, number) = (self.root.clone(), parts.clone(), task.number);
        let files = blocking(move || create_files(&root, &inside, number)).await.map_err(failed)?;
        for (mut file, content) in files.into_iter().zip([stdout, stderr]) {
            let mut pieces = contents.read(number, content, 0);
            while let Some(piece) = pieces.next().await?.filter(|_| content.size > 0) {
                file = blocking(move || file.write_all(&piece).map(|()| file))
                    .await
                    .map_err(failed)?;
            }
            if is_only_copy && content.size > 0 {
                blocking(move || file.sync_all()).await.map_err(failed)?;
            }
        }
        Ok(())
    }

    /// The number of the task whose results are in this folder, be it of this job or an older one.
    async fn holder(&self, parts: &[Vec<u8>]) -> Option<u64> {
        let path = self.path.join(OsStr::from_bytes(&parts.join(&b'/'))).join("seq");
        blocking(move || io::read_to_string(File::open(path).ok()?.take(20)).ok()?.parse().ok())
            .await
    }

    fn set_apart(&mut self, parts: &mut [Vec<u8>], task: u64) {
        parts[parts.len() - 1].extend(format!("\\#{task}").bytes());
        let folder = printable(&parts.join(&b'/'));
        render::notice(
            std::mem::replace(&mut self.mentioned_equals, true),
            format!(
                "warning: task {task} has the values of another, so its results go in {folder}"
            ),
        );
    }

    fn mention_missing(&mut self, task: u64) {
        let folder = printable(self.path.as_os_str().as_bytes());
        render::notice(
            std::mem::replace(&mut self.mentioned_missing, true),
            format!(
                "warning: task {task} is skipped, but {folder} lacks its results; \
                 `wait --results` on the job that ran it saves them"
            ),
        );
    }
}

/// A column's name or number, then its value, for each of them. Names go in their own order.
fn folder_of(values: &[Bytes], names: &[Bytes]) -> Vec<Vec<u8>> {
    let name = |index: usize| names.get(index).filter(|name| !name.is_empty());
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by_key(|index| (name(*index).is_none(), name(*index)));
    let pair = |index: usize| {
        let label =
            name(index).map_or_else(|| (index + 1).to_string().into(), |name| file_name(name));
        [label, file_name(&values[index])]
    };
    let parts: Vec<Vec<u8>> = order.into_iter().flat_map(pair).collect();
    match parts.join(&b'/') {
        whole if whole.len() > PATH_BYTES => vec![shortened(b"", &whole)],
        _ => parts,
    }
}

/// One name in a folder, and another for every other text. Only our marks start with a backslash.
fn file_name(text: &[u8]) -> Vec<u8> {
    let mut name = match text {
        b"" => br"\empty".to_vec(),
        b"." | b".." => br"\".to_vec(),
        _ => Vec::new(),
    };
    for &byte in text {
        match byte {
            b'/' => name.extend(br"\_"),
            b'\\' => name.extend(br"\\"),
            0 => name.extend(br"\0"),
            _ => name.push(byte),
        }
    }
    if name.len() <= NAME_BYTES {
        return name;
    }
    let starts_character = |at: &usize| name[*at] & 0xc0 != 0x80;
    shortened(&name[..(0..200).rfind(starts_character).unwrap_or(0)], text)
}

fn shortened(start: &[u8], whole: &[u8]) -> Vec<u8> {
    [start, br"\~", &blake3::hash(whole).to_hex().as_bytes()[..32]].concat()
}

/// Follows no link, so that none which is there already can lead out. Gives stdout and stderr.
fn create_files(root: &OwnedFd, parts: &[Vec<u8>], task: u64) -> io::Result<[File; 2]> {
    let mut folder = root.try_clone()?;
    for part in parts {
        match mkdirat(&folder, &part[..], Mode::from(0o777)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        folder = openat(&folder, &part[..], FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
    }
    let flags =
        OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let create = |name: &str| openat(&folder, name, flags, Mode::from(0o666)).map(File::from);
    create("seq")?.write_all(task.to_string().as_bytes())?;
    Ok([create("stdout")?, create("stderr")?])
}

fn unwritable(root: &Path, parts: &[Vec<u8>], error: &io::Error) -> String {
    let path = [&[root.as_os_str().as_bytes().to_vec()], parts].concat().join(&b'/');
    format!("cannot write results in {}: {error}", printable(&path))
}
