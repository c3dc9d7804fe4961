//! Warns of a command that spells out an outside path, and so would miss its copy in scratch.

use cluster_proto::pb;
use cluster_task::layout::{Placed, as_path, path_bytes};
use memchr::memmem;

use crate::render::{notice, printable};

pub fn mention(spec: &pb::JobSpec, quiet: bool) {
    let Some(files) = &spec.files else { return };
    for path in files.inputs.iter().chain(&files.outputs).chain(&files.shared) {
        let Ok(Placed { origin, scratch }) = Placed::fixed(as_path(path)) else { continue };
        let spelling = path_bytes(&origin);
        let spelt =
            spec.stages.iter().any(|stage| memmem::find(&stage.template, &spelling).is_some());
        if origin != scratch && spelt {
            let (path, name) = (printable(&spelling), printable(&path_bytes(&scratch)));
            let text = format!("a command names {path}, but in a task's directory that is {name}");
            notice(quiet, &text);
        }
    }
}
