//! Warns of a command that spells out an outside path, and so would miss its copy in scratch.

use cluster_proto::pb;
use cluster_task::layout::{Placed, as_path, path_bytes, respell_bucket_path};
use memchr::memmem;

use crate::render::{notice, printable};

pub fn mention(spec: &pb::JobSpec, quiet: bool) {
    let Some(files) = &spec.files else { return };
    for path in files.inputs.iter().chain(&files.outputs).chain(&files.shared) {
        let Ok(Placed { origin, scratch }) = Placed::fixed(as_path(path)) else { continue };
        let in_bucket = respell_bucket_path(path);
        let spelling = if in_bucket.is_some() { path.clone() } else { path_bytes(&origin) };
        // A command names a glob's matches, which start as it does.
        let wildcard = memchr::memchr3(b'*', b'?', b'[', &spelling);
        let start = match wildcard.map(|at| &spelling[..at]) {
            Some(start) if as_path(start).file_name().is_some() => start,
            _ => &spelling,
        };
        let spelt = spec.stages.iter().any(|stage| memmem::find(&stage.template, start).is_some());
        if (origin != scratch || in_bucket.is_some()) && spelt {
            let name = in_bucket.unwrap_or_else(|| last_part(&spelling));
            let (path, name) = (printable(&spelling), printable(&name));
            let text = format!("a command names {path}, but in a task's directory that is {name}");
            notice(quiet, &text);
        }
    }
}

/// A template for the last part of what `path` expands to. An item may have folders of its own.
fn last_part(path: &[u8]) -> Vec<u8> {
    let (mut name, mut rest) = (Vec::new(), path);
    while let [first, after @ ..] = rest {
        let closing = after.iter().position(|byte| *byte == b'}').filter(|_| *first == b'{');
        let Some(closing) = closing else {
            if *first == b'/' {
                name.clear()
            } else {
                name.push(*first)
            }
            rest = after;
            continue;
        };
        let respelt = match &after[..closing] {
            inside if inside == b"#" || inside.contains(&b'/') => inside.to_vec(),
            [column @ .., b'.'] => [column, b"/."].concat(),
            column => [column, b"/"].concat(),
        };
        name.extend([b"{", &respelt[..], b"}"].concat());
        rest = &after[closing + 1..];
    }
    name
}
