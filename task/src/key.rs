//! The task key: hashes of all that the user said and that a task's commands can see.
//!
//! Limits and placement are not in it. Its parts are kept apart, so that a task that must run
//! again has one reason. Homes store keys, so changing how a part is hashed makes all work run again.

use bytes::Bytes;
use cluster_proto::pb;

use crate::template::{OutputPattern, TemplateError, Templates, Values, names_task_number};

/// Half of a BLAKE3 hash, which is plenty, and keeps a million of them small.
pub type Digest = [u8; 16];

const UNKNOWN: Digest = [0; 16];
/// It is left out of a stored key.
const NO_IMAGE: Digest = [0; 16];

/// In the order in which they are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Commands,
    /// The declared inputs and outputs.
    Paths,
    /// The task's number, where a command may depend on it.
    Position,
    /// Standard input.
    Block,
    Shell,
    Directory,
    Environment,
    Inputs,
    Image,
}

/// In the order in which they are compared.
const PARTS: [Part; 9] = {
    use Part::*;
    [Commands, Paths, Position, Block, Image, Shell, Directory, Environment, Inputs]
};

/// The variables that the user named for a job, without their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Environment {
    pub digest: Digest,
    /// One of them, such as an exported function, reads the task's number.
    pub names_task_number: bool,
}

impl Environment {
    /// From `NAME=VALUE` entries, in any order.
    pub fn new(entries: &[Bytes]) -> Self {
        let mut sorted = entries.to_vec();
        sorted.sort();
        let names_task_number = entries.iter().any(|entry| names_task_number(entry));
        Self { digest: digest(sorted), names_task_number }
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self::new(&[])
    }
}

/// Makes the keys of one job's tasks.
#[derive(Clone, Debug)]
pub struct Keys {
    pub templates: Templates,
    image: Digest,
    shell: Digest,
    directory: Digest,
    environment: Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskKey([Digest; PARTS.len()]);

impl Keys {
    /// The environment is `None` if nobody recorded it.
    pub fn new(
        spec: &pb::JobSpec,
        environment: Option<Environment>,
    ) -> Result<Self, TemplateError> {
        let pb::Surroundings { shell, directory, .. } =
            spec.surroundings.clone().unwrap_or_default();
        let unknown = Environment { digest: UNKNOWN, names_task_number: false };
        Ok(Self {
            templates: Templates::parse(spec)?,
            image: if spec.image.is_empty() { NO_IMAGE } else { digest([&spec.image]) },
            shell: digest([shell]),
            directory: digest((!spec.runs_in_scratch()).then_some(directory)),
            environment: environment.unwrap_or(unknown),
        })
    }

    /// `inputs` is a hash of the names and bytes of all the files that the task reads.
    pub fn of(&self, task: u64, item: &pb::Item, inputs: &[u8]) -> Result<TaskKey, TemplateError> {
        let templates = &self.templates;
        // Which slot a task happens to get is no part of its work.
        let values = Values { values: &item.values, task, slot: 1 };
        let commands = [templates.display(&values)?, vec![templates.use_pipefail().into()]];
        let outputs = templates.outputs(&values)?.into_iter();
        let outputs = outputs.map(|(OutputPattern::Path(path) | OutputPattern::Glob(path))| path);
        let has_position =
            self.environment.names_task_number || templates.may_depend_on_position(&item.values);
        let mut paths = vec![digest(templates.inputs(&values)?), digest(outputs)];
        // A success whose log was missing says nothing of a job in which that is an output.
        let logs = templates.logs(&values)?;
        paths.extend(logs.contains(&true).then(|| digest(logs.iter().map(|log| [u8::from(*log)]))));
        Ok(TaskKey([
            digest(commands),
            digest(paths),
            digest(has_position.then_some(task.to_le_bytes())),
            block_digest(item),
            self.shell,
            self.directory,
            self.environment.digest,
            digest([inputs]),
            self.image,
        ]))
    }

    pub fn has_directory_of(&self, other: &Self) -> bool {
        self.directory == other.directory
    }

    /// The folder, and all else that makes an item a task. `wording` stands for the templates.
    pub fn summary(&self, wording: &[u8]) -> [Digest; 2] {
        let parts = [digest([wording]), self.image, self.shell, self.environment.digest];
        [self.directory, digest(parts)]
    }

    /// The first part in which every task of this job differs from those of `other`.
    pub fn difference(&self, other: &Self) -> Option<Part> {
        let parts = [
            (Part::Image, self.image == other.image),
            (Part::Shell, self.shell == other.shell),
            (Part::Directory, self.directory == other.directory),
            (Part::Environment, self.environment == other.environment),
        ];
        parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part)
    }
}

impl TaskKey {
    /// What tells a task from the others of its job, and finds it again in a later one.
    pub fn identity(&self) -> Digest {
        digest(&self.0[..Part::Shell as usize])
    }

    pub fn difference(&self, other: &Self) -> Option<Part> {
        PARTS.into_iter().find(|part| self.0[*part as usize] != other.0[*part as usize])
    }

    /// Takes an environment that nobody recorded to have been this one.
    pub fn assuming(mut self, environment: Environment) -> Self {
        if self.0[Part::Environment as usize] == UNKNOWN {
            self.0[Part::Environment as usize] = environment.digest;
        }
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.strip_suffix(&[NO_IMAGE]).unwrap_or(&self.0).as_flattened()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (parts, []) = bytes.as_chunks() else { return None };
        let no_image = (parts.len() == Part::Image as usize).then_some(NO_IMAGE);
        [parts, no_image.as_slice()].concat().try_into().ok().map(Self)
    }
}

/// What finds an item again in a job with other commands.
pub fn item_digest(item: &pb::Item) -> Digest {
    digest([digest(&item.values), block_digest(item)])
}

fn block_digest(item: &pb::Item) -> Digest {
    let block = item.stdin.as_ref();
    let block = block.map(|block| block.blob().unwrap_or_else(|| blake3::hash(&block.inline)));
    digest(block.as_ref().map(blake3::Hash::as_bytes))
}

pub(crate) fn digest(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for piece in pieces {
        hasher.update(&(piece.as_ref().len() as u64).to_le_bytes()).update(piece.as_ref());
    }
    let mut digest = UNKNOWN;
    hasher.finalize_xof().fill(&mut digest);
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(template: &'static str) -> pb::JobSpec {
        let stages = vec![pb::Stage { template: template.into(), ..Default::default() }];
        pb::JobSpec { stages, ..Default::default() }
    }

    fn key(spec: &pb::JobSpec, variables: &[&'static str], task: u64) -> TaskKey {
        let variables: Vec<Bytes> = variables.iter().map(|entry| Bytes::from(*entry)).collect();
        let item = pb::Item { values: vec!["a".into()], ..Default::default() };
        Keys::new(spec, Some(Environment::new(&variables))).unwrap().of(task, &item, b"").unwrap()
    }

    #[test]
    fn limits_placement_and_position_are_no_part_of_a_key() {
        let plain = spec("echo {}");
        let limited = pb::JobSpec { timeout_micros: 1, nodes: vec!["n".into()], ..plain.clone() };
        assert_eq!(key(&plain, &["A=1", "B=2"], 1), key(&limited, &["B=2", "A=1"], 2));
    }

    #[test]
    fn position_counts_where_a_command_or_a_function_may_read_it() {
        for (template, variables) in [
            ("echo $CLUSTER_TASK {}", &[][..]),
            ("f {}", &["BASH_FUNC_f%%=() { : $CLUSTER_TASK; }"]),
        ] {
            let [first, second] = [1, 2].map(|task| key(&spec(template), variables, task));
            assert_eq!(first.difference(&second), Some(Part::Position));
        }
    }

    #[test]
    fn the_working_folder_counts_unless_it_is_scratch() {
        let within = |directory: &'static str, files: Option<pb::Files>| {
            let around = pb::Surroundings { directory: directory.into(), ..Default::default() };
            key(&pb::JobSpec { surroundings: Some(around), files, ..spec("echo {}") }, &[], 1)
        };
        assert_eq!(within("/a", None).difference(&within("/b", None)), Some(Part::Directory));
        let files = Some(pb::Files { outputs: vec!["{}".into()], ..Default::default() });
        assert_eq!(within("/a", files.clone()), within("/b", files));
    }

    #[test]
    fn an_image_counts_and_adds_nothing_to_the_key_of_a_job_without_one() {
        let within =
            |image: &'static str| key(&pb::JobSpec { image: image.into(), ..spec("a") }, &[], 1);
        let (bare, old, new) = (within(""), within("tool:1"), within("tool:2"));
        assert_eq!([bare, old].map(|key| key.difference(&new)), [Some(Part::Image); 2]);
        assert_eq!(bare.as_bytes(), &old.as_bytes()[..128]);
        assert_eq!(TaskKey::from_bytes(old.as_bytes()), Some(old));
    }

    #[test]
    fn a_stored_key_is_read_whole_or_not_at_all() {
        let key = key(&spec("echo {}"), &[], 1);
        assert_eq!(TaskKey::from_bytes(key.as_bytes()), Some(key));
        assert_eq!(TaskKey::from_bytes(&key.as_bytes()[16..]), None);
    }
}
