//! Speaks up about options that will not do what they say: repeated, overruled, or never expanded.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use clap::{ArgAction, Args as _};
use cluster_proto::{pb, resources::GPUS};
use cluster_task::template::{Templates, contains_placeholder};

use crate::{
    commands::{
        Globals,
        submit::{args::Args, hints},
    },
    error::{Error, Result},
    input::pipeline::check_exclude,
    render::{self, excerpt, printable},
};

#[rustfmt::skip]
const SET_FOR_EACH_TASK: &[&str] = &[
    "CLUSTER_ATTEMPT", "CLUSTER_CPUS", "CLUSTER_JOB", "CLUSTER_NODE", "CLUSTER_SCRATCH",
    "CLUSTER_SLOT", "CLUSTER_STAGE", "CLUSTER_TASK",
];

pub fn check(args: &Args, spec: &pb::JobSpec, templates: &Templates, quiet: bool) -> Result<()> {
    let options = spec.template_options.clone().unwrap_or_default();
    refuse_placeholders(args, &options)?;
    if spec.has_residents() && (templates.uses_values() || templates.may_depend_on_position(&[])) {
        return Err(Error::usage(
            "a resident starts before its items, so its command cannot name one",
        )
        .hint("it reads them from standard input; if it needs {} itself, free that with -I @@"));
    }
    for pattern in spec.files.iter().flat_map(|files| &files.excludes) {
        check_exclude(pattern, &options).map_err(|problem| {
            Error::usage(format!("--exclude `{}`: {problem}", printable(pattern)))
        })?;
    }
    let mut notices = single_valued(&options)?;
    notices.extend(variables(args, spec, &options));
    notices.extend(resources(args, spec));
    notices.extend(items(args, spec, templates));
    notices.iter().for_each(|text| render::notice(quiet, text));
    Ok(())
}

fn refuse_placeholders(args: &Args, options: &pb::TemplateOptions) -> Result<()> {
    let workdir = args.surroundings.workdir.iter().map(|path| path.as_os_str());
    let workdir = workdir.map(|path| ("--workdir", path, "start the template with `cd PATH &&`"));
    let shared = args.files.shared.iter().map(|path| ("--shared", &**path, "give --in PATH"));
    for (flag, path, hint) in workdir.chain(shared) {
        if contains_placeholder(path.as_bytes(), options) && !Path::new(path).exists() {
            let path = printable(path.as_bytes());
            return Err(Error::usage(format!(
                "{flag} is the same for every task, and takes no placeholder"
            ))
            .hint(hint.replace("PATH", &path)));
        }
    }
    Ok(())
}

/// The last of a repeated option counts, so that an alias's choice can be overridden. Parsing
/// again, with every value kept, finds the others for any option that there is or will be.
fn single_valued(options: &pb::TemplateOptions) -> Result<Vec<String>> {
    let command = Globals::augment_args(Args::augment_args(clap::Command::new("submit")));
    let flags: Vec<_> = command
        .get_arguments()
        .filter(|flag| matches!(flag.get_action(), ArgAction::Set))
        .map(|flag| {
            let short = || format!("-{}", flag.get_short().unwrap_or_default());
            (flag.get_id().clone(), flag.get_long().map_or_else(short, |long| format!("--{long}")))
        })
        .collect();
    let keeping = command.mut_args(|flag| match flag.get_action() {
        ArgAction::Set => flag.action(ArgAction::Append),
        _ => flag,
    });
    let mut words = hints::arguments()?;
    if let Some(command) = words.iter().skip(1).position(|word| word == "submit") {
        words.remove(command + 1);
    }
    let matches = keeping.try_get_matches_from(words).map_err(Error::usage)?;
    let mut notices = Vec::new();
    for (id, flag) in flags {
        let values: Vec<&OsStr> = matches.get_raw(id.as_str()).into_iter().flatten().collect();
        notices.extend(repeated(&flag, values.iter().map(|value| value.as_bytes())));
        let is_template =
            values.last().is_some_and(|last| contains_placeholder(last.as_bytes(), options));
        if is_template && matches!(flag.as_str(), "--joblog" | "--name") {
            notices.push(format!("{flag} is for the whole job, so its placeholder stays as it is"));
        }
    }
    Ok(notices)
}

fn repeated<'a>(
    flag: &str,
    mut values: impl DoubleEndedIterator<Item = &'a [u8]>,
) -> Option<String> {
    let last = values.next_back()?;
    let (last, dropped) = (excerpt(last, 60), excerpt(values.find(|value| *value != last)?, 60));
    Some(format!("{flag} is given more than once: `{last}` counts, and `{dropped}` does not"))
}

fn variables(args: &Args, spec: &pb::JobSpec, options: &pb::TemplateOptions) -> Vec<String> {
    let mut by_name: BTreeMap<&[u8], Vec<&[u8]>> = BTreeMap::new();
    for entry in args.surroundings.env.iter().map(|entry| entry.as_bytes()) {
        let name = entry.split(|byte| *byte == b'=').next().unwrap_or_default();
        by_name.entry(name).or_default().push(entry);
    }
    let needs = || spec.needs.iter().chain(spec.stages.iter().flat_map(|stage| &stage.needs));
    let has_cpus = needs().any(|needs| needs.all_cpus || needs.cpus > 0);
    let has_gpus = needs().any(|needs| needs.named.get(GPUS).is_some_and(|count| *count > 0));
    let mut notices = Vec::new();
    for (name, entries) in by_name {
        let name = printable(name);
        // The values may be secrets, and are not shown.
        if entries.windows(2).any(|pair| pair[0] != pair[1]) {
            notices.push(format!("--env {name} is given more than once, and only the last counts"));
        }
        if !spec.stages.is_empty()
            && entries.iter().any(|entry| contains_placeholder(entry, options))
        {
            notices.push(format!(
                "--env {name} is the same for every task, so its placeholder stays as it is; \
                 to fill it in, start the template with `export {name}={{}};`"
            ));
        }
        let overruler = match name.as_str() {
            "OMP_NUM_THREADS" if has_cpus => "--cpus",
            "CUDA_VISIBLE_DEVICES" if has_gpus => "--gpus",
            name if SET_FOR_EACH_TASK.contains(&name) => "each task's own value",
            _ => continue,
        };
        notices.push(format!("--env {name} is overruled by {overruler}; set it in the command"));
    }
    notices
}

fn resources(args: &Args, spec: &pb::JobSpec) -> Vec<String> {
    let mut notices = Vec::new();
    let all_stages = |sets: &dyn Fn(&pb::Needs) -> bool| {
        !spec.stages.is_empty()
            && spec.stages.iter().all(|stage| stage.needs.as_ref().is_some_and(sets))
    };
    let mut overruled = Vec::new();
    if args.placement.cpus.is_some() && all_stages(&|needs| needs.all_cpus || needs.cpus > 0) {
        overruled.push("--cpus".to_owned());
    }
    if args.placement.mem.is_some() && all_stages(&|needs| needs.memory_bytes > 0) {
        overruled.push("--mem".to_owned());
    }
    for (name, amount) in spec.needs.iter().flat_map(|needs| &needs.named) {
        let flag = if name == GPUS { "--gpus".to_owned() } else { format!("--resource {name}") };
        if args.placement.resource.iter().any(|other| other.0 == *name && other.1 != *amount) {
            notices.push(format!(
                "--resource {name} is given more than once, and only {amount} counts"
            ));
        }
        if all_stages(&|needs| needs.named.contains_key(name)) {
            overruled.push(flag);
        }
    }
    let notice = |flag| format!("{flag} is overruled, since every stage in --pipeline has its own");
    notices.extend(overruled.into_iter().map(notice));
    notices
}

fn items(args: &Args, spec: &pb::JobSpec, templates: &Templates) -> Vec<String> {
    let mut notices = Vec::new();
    if let Some(marker) = args.item_marker.as_ref().map(|marker| marker.as_bytes()) {
        let paths = spec.files.iter().flat_map(|files| files.inputs.iter().chain(&files.outputs));
        let mut texts = spec.stages.iter().map(|stage| &stage.template).chain(paths);
        if marker != b"{}"
            && !args.input.once
            && !texts.any(|text| memchr::memmem::find(text, marker).is_some())
        {
            let marker = printable(marker);
            notices.push(format!(
                "-I makes `{marker}` the placeholder in place of {{}}, but no template has it"
            ));
        }
    }
    let is_one_task =
        args.input.once || (matches!(&args.sources[..], [only] if only != "-") && !spec.pipe);
    if let Some(file) = templates.fixed_output().filter(|_| spec.files.is_none() && !is_one_task) {
        notices.push(format!(
            "all tasks run in one folder, so each overwrites `{}`; put {{#}} or the item in its name",
            excerpt(file, 60)
        ));
    }
    let columns = spec.template_options.as_ref().map_or(0, |options| options.columns as usize);
    if args.input.per_task().is_some_and(|count| count > 1)
        && templates.uses_values()
        && !args.input.fills_commands()
        && let Some(unused) =
            (0..columns).take(NUMBERED_ITEMS).find(|at| !templates.uses_column(*at))
    {
        notices.push(format!(
            "-n gives each task {columns} values, but no template has {{{}}}; {{}} stands for them all",
            unused + 1
        ));
    }
    if (args.resume.is_some() || args.incremental) && args.input.fills_commands() {
        let flag = if args.incremental { "--incremental" } else { "--resume" };
        notices.push(format!(
            "{flag} compares whole tasks, and -m and -X make the same ones only from the same \
             items, with the same -j and --max-running"
        ));
    }
    let is_option = |word: &&OsString| match word.as_bytes() {
        [b'-', b'j' | b'P', count @ ..] => count.iter().all(u8::is_ascii_digit),
        other => other == b"-k",
    };
    if let Some(word) = args.sources.iter().find(is_option) {
        let word = word.display();
        notices.push(format!(
            "`{word}` is an item here; as an option, it goes before the first `:::`"
        ));
    }
    if args.input.pipe && args.sources.iter().any(|word| word == "::::+") {
        notices
            .push("--pipe reads its files one after another, so `::::+` pairs nothing".to_owned());
    }
    notices
}

/// Nobody numbers more than this many by hand.
const NUMBERED_ITEMS: usize = 1_000;
