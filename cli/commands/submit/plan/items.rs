//! Settles what one task gets: some values, a block of input, or nothing.

use std::{num::NonZero, thread};

use cluster_proto::{
    pb::{self, job_spec::NodeLimit},
    spec,
};
use cluster_task::template::Templates;

use crate::{
    commands::submit::args::InputArgs,
    error::{Error, Result},
    input::{
        Items,
        blocks::{self, BlockSize, Cutting, DEFAULT_BLOCK_BYTES},
        grouping::Grouping,
        notices::Notices,
        records::Records,
        sources::Sources,
    },
};

/// How many tasks are taken to run at once. It asks no cluster, so that `--dry-run` shows the
/// real commands and `--resume` finds them again, whatever nodes there are by then.
pub fn expected_slots(spec: &pb::JobSpec) -> u32 {
    let here = thread::available_parallelism().map_or(1, NonZero::get) as u32;
    match (spec.node_limit, spec.max_running) {
        (_, tasks @ 1..) | (Some(NodeLimit::TasksPerNode(tasks)), _) => tasks,
        (Some(NodeLimit::PercentOfSlots(percent)), _) => {
            (here.saturating_mul(percent) / 100).max(1)
        }
        (None, _) => here,
    }
}

/// Keeps the job from agents that would read its templates otherwise.
pub fn require_capabilities(spec: &mut pb::JobSpec) {
    let pb::TemplateOptions { plus, repeat_words, once, .. } =
        spec.template_options.clone().unwrap_or_default();
    let wanted = [(plus, spec::PLUS), (repeat_words, spec::REPEAT_WORDS), (once, spec::ONCE)];
    wanted.into_iter().filter(|(is_used, _)| *is_used).for_each(|(_, name)| spec.require(name));
}

pub fn grouping(args: &InputArgs, templates: &Templates, slots: u32) -> Result<Grouping> {
    let most = args.per_task().map(|count| count as usize);
    if !args.fills_commands() {
        return Ok(Grouping { most: most.unwrap_or(1), spread: None });
    }
    let is_table = args.header || args.cuts_columns();
    if templates.picks_values() && (is_table || !templates.uses_all_values()) {
        return Err(Error::usage(
            "-m and -X give a task any number of items, and a number or name picks from only one",
        )
        .hint("write {} for them all; or leave the option out, for a task to each"));
    }
    Ok(Grouping { most: most.unwrap_or(usize::MAX), spread: Some(slots as usize) })
}

pub fn once(templates: &Templates) -> Result<Items> {
    if templates.uses_values() {
        return Err(Error::usage("with --once there is no item for a placeholder to stand for")
            .hint("if the command needs {} itself, as `find -exec` does, free it with -I @@"));
    }
    templates.check(&[]).map_err(Error::usage)?;
    Ok(Box::new(std::iter::once(Ok(pb::Item::default()))))
}

pub fn blocks(
    templates: &Templates,
    args: &InputArgs,
    sources: &Sources,
    notices: Notices,
) -> Result<Items> {
    if templates.uses_values() {
        return Err(Error::usage("with --pipe there is no item for a placeholder to stand for")
            .hint(
                "the command reads its block from standard input, and {#} is the block's number",
            ));
    }
    if templates.uses_total() {
        return Err(Error::usage(
            "with --pipe, {##} and {0#} cannot know how many blocks will come",
        )
        .hint("to pad a block's number, write $(printf %04d {#})"));
    }
    let records = match (args.max_lines, args.recend.as_deref(), args.recstart.as_deref()) {
        (Some(0), ..) => return Err(Error::usage("with --pipe, -L must be at least 1")),
        (_, None, Some(start)) if start.is_empty() => {
            return Err(Error::usage("--recstart is empty").hint("--recend '' cuts at any byte"));
        }
        (lines, None, None) => Records::Lines(lines.unwrap_or(1) as usize),
        (_, end, start) => Records::marked(end, start),
    };
    let separator = if args.nul_separated { 0 } else { b'\n' };
    let size = match args.per_task() {
        Some(0) => return Err(Error::usage("with --pipe, -n must be at least 1")),
        Some(_) if records.boundary(separator).text.is_empty() => {
            return Err(Error::usage(
                "with an empty --recend there are no records for -n to count",
            )
            .hint("--block SIZE cuts at exactly that size"));
        }
        Some(count) => BlockSize::Records(count as usize),
        None => BlockSize::Bytes(args.block.unwrap_or(DEFAULT_BLOCK_BYTES)),
    };
    blocks::blocks(sources, Cutting { size, records, separator, header: args.header, notices })
}
