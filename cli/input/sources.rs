//! Where items come from: arguments, files and standard input, and how `:::` combines them.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read, Seek},
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt},
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use crate::{
    error::{Error, Result},
    render::printable,
};

const STDIN: &str = "standard input";

/// Every combination of one row from each group is an item.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The sources in a group are paired: their first rows go together, then their second.
    pub groups: Vec<Vec<Source>>,
    /// For `JobSpec.sources`.
    pub names: Vec<Bytes>,
}

/// Parts that are read one after another.
pub type Source = Vec<SourcePart>;

/// A file, standard input, or a run of arguments.
#[derive(Clone, Debug)]
pub struct SourcePart {
    /// For messages.
    pub name: Arc<str>,
    /// For `Item.source`.
    pub index: u32,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Arguments(Arc<[Bytes]>),
    Data(Data),
}

#[derive(Clone, Debug)]
pub enum Data {
    /// Opened only while it is read, since there may be thousands.
    Path {
        path: PathBuf,
        regular: bool,
    },
    /// A regular file that is already open, and the offset at which to start.
    Open(Arc<File>, u64),
    Stream(Arc<File>),
}

pub fn is_separator(argument: &OsStr) -> bool {
    matches!(argument.as_bytes(), b":::" | b":::+" | b"::::" | b"::::+")
}

impl Sources {
    /// Reads `submit`'s arguments. Those before any `:::` are items if `as_items`, or else files.
    pub fn parse(arguments: &[OsString], as_items: bool) -> Result<Self> {
        let mut builder = Builder::default();
        let mut groups: Vec<Vec<Source>> = Vec::new();
        for run in arguments.chunk_by(|_, next| !is_separator(next)) {
            if !is_separator(&run[0]) {
                groups.push(vec![builder.plain(run, as_items)?]);
                continue;
            }
            let (separator, words) = (run[0].as_bytes(), &run[1..]);
            let sources = if !separator.starts_with(b"::::") {
                vec![vec![builder.arguments(words)]]
            } else if words.is_empty() {
                return Err(Error::usage("`::::` needs a file after it"));
            } else {
                words.iter().map(|word| Ok(vec![builder.file(word)?])).collect::<Result<_>>()?
            };
            match groups.last_mut() {
                Some(group) if separator.ends_with(b"+") => group.extend(sources),
                None if separator.ends_with(b"+") => {
                    return Err(Error::usage("`:::+` has no source before it to pair with"));
                }
                _ => groups.extend(sources.into_iter().map(|source| vec![source])),
            }
        }
        if groups.is_empty() {
            groups.push(vec![vec![builder.stdin()?]]);
        }
        Ok(Self { groups, names: builder.names })
    }

    /// One file, even if its name is `-`.
    pub fn of_file(path: &Path) -> Result<Self> {
        let path = if path == Path::new("-") { Path::new("./-") } else { path };
        let mut builder = Builder::default();
        Ok(Self { groups: vec![vec![vec![builder.file(path.as_os_str())?]]], names: builder.names })
    }

    pub fn count(&self) -> usize {
        self.groups.iter().map(Vec::len).sum()
    }

    pub fn parts(&self) -> impl Iterator<Item = &SourcePart> {
        self.groups.iter().flatten().flatten()
    }

    /// Whether one of them is the regular file at `path`.
    pub fn read_file_at(&self, path: &Path) -> bool {
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        let Some(wanted) = identity(fs::metadata(path)) else { return false };
        self.parts().any(|part| match &part.content {
            Content::Data(Data::Path { path, regular: true }) => {
                identity(fs::metadata(path)) == Some(wanted)
            }
            Content::Data(Data::Open(file, _)) => identity(file.metadata()) == Some(wanted),
            _ => false,
        })
    }

    /// The first argument of each source that starts with one, which `--header` makes its name.
    pub fn first_arguments(&self) -> Vec<Bytes> {
        let first = |source: &Source| match &source.first()?.content {
            Content::Arguments(values) => values.first().cloned(),
            Content::Data(_) => None,
        };
        self.groups.iter().flatten().filter_map(first).collect()
    }

    /// Copies to temporary files the streams that combining must read more than once, or `all`.
    pub fn make_repeatable(&mut self, all: bool) -> Result<()> {
        for part in self.groups.iter_mut().skip(usize::from(!all)).flatten().flatten() {
            if let Content::Data(data) = &part.content
                && part.is_stream()
            {
                let copy = tempfile::tempfile()
                    .and_then(|mut copy| io::copy(&mut data.open()?, &mut copy).map(|_| copy))
                    .map_err(|error| {
                        let name = &part.name;
                        Error::usage(format!("cannot copy {name} to a temporary file: {error}"))
                    })?;
                part.content = Content::Data(Data::Open(Arc::new(copy), 0));
            }
        }
        Ok(())
    }
}

impl SourcePart {
    /// Whether it can be read only once, and may never end.
    pub fn is_stream(&self) -> bool {
        matches!(self.content, Content::Data(Data::Stream(_) | Data::Path { regular: false, .. }))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(&self.content, Content::Data(Data::Stream(file)) if rustix::termios::isatty(file))
    }
}

impl Data {
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Path { path, .. } => Box::new(File::open(path)?),
            Self::Open(file, offset) => Box::new(Cursor { file: file.clone(), offset: *offset }),
            Self::Stream(file) => Box::new(file.clone()),
        })
    }
}

pub fn unreadable(name: &str, error: io::Error) -> Error {
    Error::usage(format!("cannot read {name}: {error}"))
}

/// Reads a shared file at an offset of its own.
struct Cursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

#[derive(Default)]
struct Builder {
    names: Vec<Bytes>,
    stdin_taken: bool,
}

impl Builder {
    fn plain(&mut self, words: &[OsString], as_items: bool) -> Result<Source> {
        words
            .chunk_by(|left, right| as_items && left != "-" && right != "-")
            .map(|run| match run {
                [word] if !as_items || word == "-" => self.file(word),
                _ => Ok(self.arguments(run)),
            })
            .collect()
    }

    fn arguments(&mut self, words: &[OsString]) -> SourcePart {
        let values = words.iter().map(|word| Bytes::copy_from_slice(word.as_bytes())).collect();
        self.part(b"arguments", Content::Arguments(values))
    }

    fn file(&mut self, word: &OsStr) -> Result<SourcePart> {
        if word == "-" {
            return self.stdin();
        }
        let name = || printable(word.as_bytes());
        let metadata = fs::metadata(word).map_err(|error| unreadable(&name(), error))?;
        if metadata.is_dir() {
            return Err(Error::usage(format!("{} is a folder, not a list", name()))
                .hint("to run a command on each file in it: cluster submit -c COMMAND FOLDER/*"));
        }
        let data = Data::Path { path: Path::new(word).into(), regular: metadata.is_file() };
        Ok(self.part(word.as_bytes(), Content::Data(data)))
    }

    fn stdin(&mut self) -> Result<SourcePart> {
        if std::mem::replace(&mut self.stdin_taken, true) {
            return Err(Error::usage("standard input can be a source only once"));
        }
        let open = || -> io::Result<Data> {
            let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            if !file.metadata()?.is_file() {
                return Ok(Data::Stream(Arc::new(file)));
            }
            let offset = file.stream_position()?;
            // Whoever shares the descriptor must find it used up, as after any other reader.
            file.seek(io::SeekFrom::End(0))?;
            Ok(Data::Open(Arc::new(file), offset))
        };
        let data = open().map_err(|error| unreadable(STDIN, error))?;
        Ok(self.part(STDIN.as_bytes(), Content::Data(data)))
    }

    fn part(&mut self, name: &[u8], content: Content) -> SourcePart {
        let index = self.names.len() as u32;
        self.names.push(Bytes::copy_from_slice(name));
        SourcePart { name: printable(name).into(), index, content }
    }
}
