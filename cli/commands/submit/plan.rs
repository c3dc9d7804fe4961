//! Everything about a submission that can be settled, and checked, before reaching a cluster.

mod options;
mod scripts;

use std::sync::Arc;

use bytes::Bytes;
use cluster_proto::{pb, resources::GPUS, spec::Spec};
use cluster_task::template::{TemplateError, Templates, respell_template};

use super::{
    args::{Args, InputArgs, PlacementArgs, SurroundingsArgs},
    hints, spec, strays, work,
};
use crate::{
    error::{Error, Result},
    input::{
        Items,
        blocks::{self, BlockSize, Cutting, DEFAULT_BLOCK_BYTES},
        items::Combinations,
        notices::Notices,
        other_runners::OtherRunners,
        rows::Format,
        sources::{SourcePart, Sources},
        table::Columns,
        variables,
    },
    render,
};

pub struct Plan {
    /// Still without its surroundings and the job that it waits for.
    pub spec: pb::JobSpec,
    pub templates: Arc<Templates>,
    pub items: Items,
    pub pace: Pace,
}

/// What the sender must know of how items come.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// They may come slowly, or for ever.
    pub is_stream: bool,
    /// A few short lists may have more combinations than a disk holds.
    pub is_product: bool,
}

impl Plan {
    pub fn new(args: &Args, quiet: bool) -> Result<Self> {
        let (mut spec, places) = spec::from_flags(args)?;
        check_gpus(&args.placement)?;
        let has_template = !spec.stages.is_empty();
        hints::check_sources(&args.sources, has_template, args.input.pipe)?;
        let mut sources = Sources::parse(&args.sources, has_template && !args.input.pipe)?;
        if !has_template && sources.count() > 1 {
            return Err(Error::usage("several sources need a template to combine them")
                .hint("for example: cluster submit -c 'COMMAND {1} {2}' ::: a b ::: 1 2"));
        }
        if let Some(log) = args.output.joblog().filter(|log| sources.read_file_at(log)) {
            let problem = format!("--joblog would overwrite the input {}", log.display());
            return Err(Error::usage(render::printable(problem.as_bytes())));
        }
        spec.sources = sources.names.clone();
        let options = template_options(args, &sources)?;
        if has_template && !args.input.pipe {
            hints::check_items(&args.sources, &args.input, &options)?;
        }
        spec.template_options = Some(options);
        // Mistakes in the flags should not wait for a slow producer, or for someone to type.
        Spec::new(spec.clone()).map_err(Error::usage)?;
        if parse_templates(&spec)?.joins_item_to_text()
            && args.input.max_replace_args.is_some_and(|count| count > 1)
            && !args.input.pipe
        {
            return Err(Error::usage(
                "-N does not repeat the word around a placeholder for each item",
            )
            .hint(
                "number the items, as in {1}.bak {2}.bak; or -n puts them all in the one place",
            ));
        }
        if sources.parts().any(SourcePart::is_terminal) {
            let what = if has_template { "items" } else { "commands" };
            render::notice(quiet, format!("reading {what} from the terminal; Ctrl-D ends them"));
        }

        let pace = Pace {
            is_stream: sources.parts().any(SourcePart::is_stream),
            is_product: sources.groups.len() > 1,
        };
        let notices = Notices::new(quiet);
        let other_runners = OtherRunners::new(&notices, args.surroundings.explicit_environment()?);
        scripts::check(&spec.stages, &other_runners);
        let combinations = if args.input.pipe {
            None
        } else {
            sources.make_repeatable()?;
            let format = format(&spec, &args.input, &sources, notices.clone(), other_runners)?;
            Some(Combinations::open(&sources, &format)?)
        };
        let names = combinations.as_ref().map(Combinations::column_names).unwrap_or_default();
        let options = spec.template_options.get_or_insert_default();
        options.column_names = names.clone();
        for stage in &mut spec.stages {
            stage.template = respell_template(&stage.template, options).map_err(template_error)?;
        }
        let templates = parse_templates(&spec)?;
        strays::check(&templates, &names, &args.input, &places, &notices)?;
        options::check(args, &spec, &templates, quiet)?;
        let items = match combinations {
            Some(combinations) => {
                let per_task = args.input.per_task().map(|count| count as usize);
                combinations.check_files(&templates, per_task)?;
                combinations.into_items(templates.clone(), per_task)
            }
            None => read_blocks(&templates, &args.input, &sources)?,
        };
        Ok(Self { spec, templates, items, pace })
    }

    /// For a fleet: gives a notice for each variable that a command reads and will not be sent.
    pub fn mention_unsent_variables(&mut self, args: &SurroundingsArgs, quiet: bool) -> Result<()> {
        let mut unsent = args.unsent_variables()?;
        let mut mention = move |command: &[u8]| {
            for name in variables::read_by(command).into_iter().filter(|name| unsent.remove(*name))
            {
                let problem =
                    format!("a command reads ${name}, and nodes do not get its value here");
                render::notice(quiet, format!("{problem}: to send it, give --env {name}"));
            }
        };
        self.spec.stages.iter().for_each(|stage| mention(&stage.template));
        if self.spec.stages.is_empty() {
            let items = std::mem::replace(&mut self.items, Box::new(std::iter::empty()));
            self.items = Box::new(items.inspect(move |item| {
                item.iter().flat_map(|item| &item.values).for_each(|line| mention(line));
            }));
        }
        Ok(())
    }
}

fn check_gpus(args: &PlacementArgs) -> Result<()> {
    if args.gpus.is_some() && args.resource.iter().any(|(name, _)| name == GPUS) {
        return Err(Error::usage("--gpus and --resource gpus=N are the same thing: give one"));
    }
    Ok(())
}

fn format(
    spec: &pb::JobSpec,
    args: &InputArgs,
    sources: &Sources,
    notices: Notices,
    other_runners: OtherRunners,
) -> Result<Format> {
    let columns = Columns::new(args.colsep.as_deref(), args.csv)?;
    let first_arguments = sources.first_arguments();
    let tables = sources.count() - first_arguments.len();
    let cut = |text: &Bytes| columns.as_ref().and_then(|columns| columns.cut_line(text));
    let named: Vec<Bytes> =
        first_arguments.into_iter().flat_map(|text| cut(&text).unwrap_or(vec![text])).collect();
    Ok(Format {
        commands: spec.stages.is_empty(),
        nul_separated: args.nul_separated,
        is_separator_chosen: args.colsep.is_some(),
        columns,
        header: args.header,
        joined: sources.count() > 1,
        wanted: strays::wanted_columns(&*parse_templates(spec)?, &named, tables).into(),
        notices,
        other_runners,
    })
}

fn read_blocks(templates: &Templates, args: &InputArgs, sources: &Sources) -> Result<Items> {
    if templates.uses_values() {
        return Err(Error::usage("with --pipe there is no item for a placeholder to stand for")
            .hint(
                "the command reads its block from standard input, and {#} is the block's number",
            ));
    }
    let size = match args.per_task() {
        Some(0) => return Err(Error::usage("with --pipe, -n must be at least 1")),
        Some(lines) => BlockSize::Lines(lines as usize),
        None => BlockSize::Bytes(args.block.unwrap_or(DEFAULT_BLOCK_BYTES)),
    };
    let separator = if args.nul_separated { 0 } else { b'\n' };
    blocks::blocks(sources, Cutting { size, separator, header: args.header })
}

fn template_options(args: &Args, sources: &Sources) -> Result<pb::TemplateOptions> {
    let InputArgs { header, pipe, .. } = args.input;
    let max_args = args.input.per_task();
    if header && max_args.is_some() && !pipe {
        return Err(Error::usage("-n cannot be used with --header, whose names are for one row"));
    }
    if args.item_marker.as_ref().is_some_and(|marker| marker.is_empty()) {
        return Err(Error::usage("-I is empty"));
    }
    let columns = if args.input.cuts_columns() && !header {
        // Rows may differ in width, so any number names a column.
        u32::MAX
    } else {
        max_args.filter(|_| !pipe).unwrap_or(1).saturating_mul(sources.count() as u32)
    };
    Ok(pb::TemplateOptions {
        item_marker: args.item_marker.as_ref().map(work::bytes).unwrap_or_default(),
        column_names: Vec::new(),
        columns,
        grouped: max_args.is_some(),
    })
}

fn parse_templates(spec: &pb::JobSpec) -> Result<Arc<Templates>> {
    Templates::parse(spec).map(Arc::new).map_err(template_error)
}

fn template_error(error: TemplateError) -> Error {
    Error { hint: error.hint().map(str::to_owned), ..Error::usage(&error) }
}
