//! Pairs each path that a task declares with its place in scratch.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::bucket::is_bucket_path;

use super::{
    BucketInput, Glob, Input, PathError, as_path,
    names::{escapes, tidy},
    respell_bucket_path,
};
use crate::template::{InputPath, OutputPattern, TemplateError, Templates, Values};

/// What stands in scratch for a leading `/`, and for `..`.
const ROOT: &[u8] = b"_root_";
const UP: &[u8] = b"_up_";
/// With more escaping values than this, they are the items of `-n`, which all share one fate.
const JUDGED_SINGLY: usize = 16;

/// A declared path at both ends. Either is empty for "this folder".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    /// Absolute, relative to the submitter's directory, or `s3://BUCKET/KEY`.
    pub origin: PathBuf,
    pub scratch: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Output {
    /// The output itself, or the folder that `glob` searches.
    pub place: Placed,
    pub glob: Option<Glob>,
    /// As a command would spell it.
    pub spelling: PathBuf,
    /// It may be missing, and also comes back from a task that failed.
    pub is_log: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TaskLayout {
    /// What placeholders expand to in commands.
    pub values: Vec<Bytes>,
    /// Those that the submitter sends.
    pub inputs: Vec<Input>,
    /// Those that the node fetches itself.
    pub bucket_inputs: Vec<BucketInput>,
    pub outputs: Vec<Output>,
}

impl TaskLayout {
    /// Fails, in words for people, if the item does not give usable paths.
    pub fn new(templates: &Templates, task: u64, item: &[Bytes]) -> Result<Self, String> {
        let text = |error: TemplateError| error.to_string();
        let values = place_values(templates, task, item).map_err(text)?;
        let origins = Declared::expand(templates, task, item).map_err(text)?;
        let moved = (values != item).then(|| Declared::expand(templates, task, &values));
        let moved = moved.transpose().map_err(text)?;
        let spelt = moved.as_ref().unwrap_or(&origins);
        let (in_buckets, inputs): (Vec<_>, Vec<_>) =
            origins.inputs.iter().zip(&spelt.inputs).partition(|(at, _)| is_bucket_path(&at.text));
        let in_buckets = in_buckets.into_iter().map(|(origin, _)| BucketInput::new(origin));
        let inputs = inputs.into_iter().map(|(origin, spelt)| Input::new(origin, spelt));
        let outputs = origins.outputs.iter().zip(&spelt.outputs);
        let outputs = outputs.map(|(origin, spelt)| Output::new(origin, spelt));
        let layout = Self {
            inputs: inputs.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
            bucket_inputs: in_buckets
                .collect::<Result<_, _>>()
                .map_err(|error| error.to_string())?,
            outputs: outputs.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
            values,
        };
        layout.check_reads_no_output_of(&layout).map_err(|error| format!("output {error}"))?;
        layout.check_outputs_differ().map(|()| layout)
    }

    /// A job's shared files, as the inputs of no task.
    pub fn of_shared(paths: &[Bytes]) -> Result<Self, PathError> {
        let mut layout = Self::default();
        for path in paths.iter().map(|path| InputPath::fixed(path)) {
            match is_bucket_path(&path.text) {
                true => layout.bucket_inputs.push(BucketInput::new(&path)?),
                false => layout.inputs.push(Input::new(&path, &path)?),
            }
        }
        Ok(layout)
    }

    /// Whether `name` in scratch belongs to a log.
    pub fn is_log(&self, name: &Path) -> bool {
        self.outputs.iter().any(|output| output.is_log && output.remainder(name).is_some())
    }

    /// Whether `name` in scratch belongs to a log, and to no other output.
    pub fn is_only_log(&self, name: &Path) -> bool {
        let is_result = |output: &Output| !output.is_log && output.remainder(name).is_some();
        self.is_log(name) && !self.outputs.iter().any(is_result)
    }

    /// Whether a log names `name` at least as exactly as any other output does. So `--log out/`
    /// does not bring home the half-made file of `--out out/data`.
    pub fn returns_on_failure(&self, name: &Path) -> bool {
        let claims = self.outputs.iter().filter_map(|at| Some((at.exactness(name)?, at.is_log)));
        claims.max().is_some_and(|(_, is_log)| is_log)
    }

    /// The output that `name` in scratch belongs to most closely, and what follows its declared part.
    pub fn output_with<'a>(&self, name: &'a Path) -> Option<(&Output, &'a Path)> {
        let owners =
            self.outputs.iter().filter_map(|output| Some((output, output.remainder(name)?)));
        owners.min_by_key(|(_, rest)| rest.as_os_str().len())
    }

    /// Where the output `name` in scratch returns to, as the user would write that.
    pub fn origin_of(&self, name: &Path) -> PathBuf {
        match self.output_with(name) {
            Some((output, rest)) => output.place.origin.join(rest).components().collect(),
            None => name.to_owned(),
        }
    }

    /// The name that the place of the output `name` has as an input, if it lies among those.
    pub fn name_as_input(&self, directory: &Path, name: &Path) -> Option<PathBuf> {
        let path = directory.join(self.origin_of(name));
        self.inputs.iter().find_map(|input| input.name_of(directory, &path, name))
    }

    /// A file in scratch returns to only one place.
    fn check_outputs_differ(&self) -> Result<(), String> {
        let mut seen = HashMap::new();
        for output in &self.outputs {
            let other = *seen.entry((&output.place.scratch, &output.glob)).or_insert(output);
            if other.place != output.place {
                let (first, second) = (other.spelling.display(), output.spelling.display());
                return Err(format!(
                    "the outputs {first} and {second} have one name on the node; \
                     give them different last parts, or make their folders the outputs"
                ));
            }
        }
        Ok(())
    }
}

impl Placed {
    /// Places a path that holds no item, such as a shared file.
    pub fn fixed(path: &Path) -> Result<Self, PathError> {
        Self::new(path, path)
    }

    /// `spelt` is the path as the task's commands would spell it.
    pub(super) fn new(origin: &Path, spelt: &Path) -> Result<Self, PathError> {
        if origin.as_os_str().is_empty() {
            return Err(PathError::new("\"\"", "a path cannot be empty"));
        }
        let scratch = match (escapes(spelt), spelt.file_name()) {
            (false, _) => tidy(spelt),
            (true, Some(name)) => name.into(),
            (true, None) => return Err(PathError::new(origin, "it has no last part to go by")),
        };
        Ok(Self { origin: tidy(origin), scratch })
    }
}

impl Output {
    fn new(origin: &Pattern, spelt: &Pattern) -> Result<Self, PathError> {
        if is_bucket_path(&origin.text) {
            return Self::in_bucket(&origin.text, origin.is_glob, origin.is_log);
        }
        let (plain_origin, _) = origin.split();
        let (plain, glob) = spelt.split();
        let place = match &glob {
            None => Placed::new(&plain_origin, &plain)?,
            Some(glob) if glob.is_one_name() && escapes(&plain) => {
                Placed { origin: tidy(&plain_origin), scratch: PathBuf::new() }
            }
            Some(_) if escapes(as_path(&spelt.text)) => {
                let problem = "outside the current folder, only the last part may be a glob";
                return Err(PathError::new(as_path(&origin.text), problem));
            }
            Some(_) => Placed { origin: tidy(&plain_origin), scratch: tidy(&plain) },
        };
        Ok(Self { place, glob, spelling: as_path(&spelt.text).to_owned(), is_log: origin.is_log })
    }

    /// The folder to make before the task runs: the output itself if it ends in a slash.
    pub fn folder(&self) -> &Path {
        let path = &self.place.scratch;
        let is_folder = self.spelling.as_os_str().as_encoded_bytes().ends_with(b"/");
        if is_folder || self.glob.is_some() { path } else { path.parent().unwrap_or(path) }
    }

    /// If `name` in scratch belongs to this output, what follows the declared part.
    pub fn remainder<'a>(&self, name: &'a Path) -> Option<&'a Path> {
        let rest = name.strip_prefix(&self.place.scratch).ok()?;
        self.glob.as_ref().is_none_or(|glob| glob.covers(rest)).then_some(rest)
    }

    /// Orders the outputs that hold `name`: by the depth that they name, then by their wildcards.
    fn exactness(&self, name: &Path) -> Option<(usize, [usize; 2])> {
        let (rest, depth) = (self.remainder(name)?, self.place.scratch.iter().count());
        Some(match &self.glob {
            None => (depth, [usize::MAX; 2]),
            Some(glob) => (depth + glob.match_above(rest)?.iter().count(), glob.plain_lengths()),
        })
    }
}

/// What placeholders expand to in a job with files.
///
/// A value that is absolute or climbs gets a place inside scratch, if a declared path depends on
/// where it points. So does one in a bucket, if that puts a declared path in the bucket. Any other,
/// such as a pattern for `grep`, stays as it is.
pub fn place_values(
    templates: &Templates,
    task: u64,
    item: &[Bytes],
) -> Result<Vec<Bytes>, TemplateError> {
    let mut values = item.to_vec();
    let is_outside = |at: &usize| is_bucket_path(&item[*at]) || escapes(as_path(&item[*at]));
    let escaping: Vec<usize> = (0..item.len()).filter(is_outside).collect();
    if escaping.is_empty() {
        return Ok(values);
    }
    let unmoved = Declared::expand(templates, task, item)?;
    let together = if escaping.len() > JUDGED_SINGLY { escaping.len() } else { 1 };
    for group in escaping.chunks(together) {
        let mut trial = item.to_vec();
        group.iter().for_each(|at| trial[*at] = inside(&item[*at]));
        let moved = Declared::expand(templates, task, &trial)?;
        let (of_buckets, of_files) = (moved.in_buckets() < unmoved.in_buckets(), moved != unmoved);
        for at in group {
            if if is_bucket_path(&item[*at]) { of_buckets } else { of_files } {
                values[*at] = trial[*at].clone();
            }
        }
    }
    Ok(values)
}

/// Respells part by part, so that `{.}` and `{//}` of the result are the places of the original's.
fn inside(value: &[u8]) -> Bytes {
    let respelt = respell_bucket_path(value);
    let value = respelt.as_deref().unwrap_or(value);
    let parts = value.split(|byte| *byte == b'/').enumerate().map(|(at, part)| match part {
        b"" if at == 0 => ROOT,
        b".." => UP,
        _ => part,
    });
    parts.collect::<Vec<_>>().join(&b'/').into()
}

#[derive(PartialEq)]
struct Declared {
    inputs: Vec<InputPath>,
    outputs: Vec<Pattern>,
}

#[derive(PartialEq)]
struct Pattern {
    text: Vec<u8>,
    is_glob: bool,
    is_log: bool,
}

impl Declared {
    fn expand(templates: &Templates, task: u64, values: &[Bytes]) -> Result<Self, TemplateError> {
        // Paths are settled before a task has a slot.
        let values = Values { values, task, slot: 1 };
        let outputs = templates.outputs(&values)?.into_iter().zip(templates.logs(&values)?);
        let outputs = outputs.map(|(pattern, is_log)| match pattern {
            OutputPattern::Path(text) => Pattern { text, is_glob: false, is_log },
            OutputPattern::Glob(text) => Pattern { text, is_glob: true, is_log },
        });
        Ok(Self { inputs: templates.input_paths(&values)?, outputs: outputs.collect() })
    }

    fn in_buckets(&self) -> usize {
        let inputs = self.inputs.iter().map(|input| &input.text);
        let paths = inputs.chain(self.outputs.iter().map(|output| &output.text));
        paths.filter(|path| is_bucket_path(path)).count()
    }
}

impl Pattern {
    fn split(&self) -> (PathBuf, Option<Glob>) {
        let path = as_path(&self.text);
        if self.is_glob { Glob::split(path) } else { (path.to_owned(), None) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cluster_proto::pb;

    fn layout(input: &str, output: &str, item: &[&str]) -> Result<TaskLayout, String> {
        let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        let files = pb::Files {
            inputs: vec![bytes(input)],
            outputs: vec![bytes(output)],
            ..Default::default()
        };
        let stages = vec![pb::Stage { template: bytes("true {}"), ..Default::default() }];
        let spec = pb::JobSpec { stages, files: Some(files), ..Default::default() };
        let item: Vec<Bytes> = item.iter().map(|value| bytes(value)).collect();
        TaskLayout::new(&Templates::parse(&spec).unwrap(), 1, &item)
    }

    fn placed(origin: &str, scratch: &str) -> Placed {
        Placed { origin: origin.into(), scratch: scratch.into() }
    }

    #[test]
    fn an_item_and_the_outputs_named_after_it_share_a_place() {
        for (item, origin, scratch) in [
            ("./d/a.raw", "d/a", "d/a"),
            ("/d/a.raw", "/d/a", "_root_/d/a"),
            ("../../a.raw", "../../a", "_up_/_up_/a"),
        ] {
            let layout = layout("{}", "{.}.out", &[item]).unwrap();
            let with = |end| placed(&format!("{origin}.{end}"), &format!("{scratch}.{end}"));
            assert_eq!(layout.inputs[0].place, with("raw"));
            assert_eq!(layout.outputs[0].place, with("out"));
            assert_eq!(tidy(as_path(&layout.values[0])), with("raw").scratch);
        }
    }

    #[test]
    fn a_value_that_no_path_uses_stays_as_it_is() {
        let layout = layout("{1}", "{1/.}.out", &["/d/a.raw", "/pattern/"]).unwrap();
        assert_eq!(layout.values, ["_root_/d/a.raw", "/pattern/"]);
    }

    #[test]
    fn any_other_outside_path_goes_by_its_last_part() {
        let layout = layout("/models/big.bin", "../plots/{}-*.png", &["a"]).unwrap();
        assert_eq!(layout.inputs[0].place, placed("/models/big.bin", "big.bin"));
        let output = &layout.outputs[0];
        assert_eq!(output.place, placed("../plots", ""));
        assert_eq!(output.remainder(Path::new("a-1.png")), Some(Path::new("a-1.png")));
        assert_eq!(output.remainder(Path::new("b-1.png")), None);
    }

    #[test]
    fn a_file_returns_on_failure_unless_an_output_names_it_more_exactly_than_a_log() {
        for (output, log, name, returns) in [
            ("o/data", "o/", "o/data", false),
            ("o/data", "o/", "o/log", true),
            ("o/", "o/log", "o/log", true),
            ("o/", "o/*.log", "o/a.log", true),
            ("o/a.bam", "o/a.*", "o/a.bam", false),
            ("o/*.bam", "o/", "o/a.bam", false),
            ("*.bam", "sample.*", "sample.bam", false),
            ("sample.*", "*.log", "sample.log", true),
            ("*", "log*", "log1", true),
            ("both", "both", "both", true),
            ("a", "b", "c", false),
        ] {
            let outputs = vec![output.into(), log.into()];
            let files = Some(pb::Files { outputs, logs: vec![1], ..Default::default() });
            let templates = Templates::parse(&pb::JobSpec { files, ..Default::default() }).unwrap();
            let layout = TaskLayout::new(&templates, 1, &[]).unwrap();
            assert_eq!(
                layout.returns_on_failure(Path::new(name)),
                returns,
                "{output} {log} {name}"
            );
        }
    }

    #[test]
    fn a_path_with_no_place_is_refused() {
        assert!(layout("..", "a", &["x"]).is_err());
        assert!(layout("{/}", "a", &["folder/"]).is_err());
        assert!(layout("a", "{}", &[""]).is_err());
        assert!(layout("a", "/results/*/log", &["x"]).is_err());
    }
}
