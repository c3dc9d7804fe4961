//! Looks in templates, and in the scripts that they start, for what another runner would provide.

use std::{ffi::OsStr, fs::File, io::Read, os::unix::ffi::OsStrExt, path::Path};

use cluster_proto::pb;

use crate::{input::other_runners::OtherRunners, render::printable};

const SCRIPT_BYTES: u64 = 64 << 10;

pub fn check(stages: &[pb::Stage], other_runners: &OtherRunners) {
    for template in stages.iter().map(|stage| &stage.template) {
        other_runners.mention_variables(template, || "the template".to_owned());
        let Some((name, script)) = started_script(template) else { continue };
        let place = || printable(name);
        // The template goes first, since it may set what the script reads.
        other_runners.mention_variables(&[template, &b"\n"[..], &script].concat(), place);
        script
            .split(|byte| *byte == b'\n')
            .for_each(|line| other_runners.mention_directive(line, place));
    }
}

/// The name and the start of the script in `./job.sh {}` or `X=1 bash job.sh`, if it is here.
fn started_script(template: &[u8]) -> Option<(&[u8], Vec<u8>)> {
    let mut words = template.split(u8::is_ascii_whitespace);
    let first = words.find(|word| !word.is_empty() && !word.contains(&b'='))?;
    let through_shell = matches!(first, b"bash" | b"sh");
    let name = if through_shell { words.next()? } else { first };
    let path = Some(Path::new(OsStr::from_bytes(name))).filter(|path| path.is_file())?;
    let mut script = Vec::new();
    File::open(path).ok()?.take(SCRIPT_BYTES).read_to_end(&mut script).ok()?;
    (through_shell || (name.contains(&b'/') && script.starts_with(b"#!"))).then_some((name, script))
}
