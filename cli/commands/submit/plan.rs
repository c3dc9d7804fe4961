//! Everything about a submission that can be settled, and checked, before reaching a cluster.

mod items;
mod options;
mod scripts;

use std::sync::Arc;

use bytes::Bytes;
use cluster_proto::{
    pb,
    resources::GPUS,
    spec::{BUCKETS, EMPTY_INPUTS, Spec},
};
use cluster_task::template::{TemplateError, Templates, respell_template};

use super::{
    args::{Args, InputArgs, PlacementArgs, SurroundingsArgs},
    hints, spec, strays, work,
};
use crate::{
    error::{Error, Result},
    input::{
        Items,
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
        let mut sources = match args.input.once {
            true => Sources::default(),
            false => Sources::parse(&args.sources, has_template && !args.input.pipe)?,
        };
        if !has_template && sources.count() > 1 {
            return Err(Error::usage("several sources need a template to combine them")
                .hint("for example: cluster submit -c 'COMMAND {1} {2}' ::: a b ::: 1 2"));
        }
        if let Some(log) = args.output.joblog().filter(|log| sources.read_file_at(log)) {
            let problem = format!("--joblog would overwrite the input {}", log.display());
            return Err(Error::usage(render::printable(problem.as_bytes())));
        }
        spec.sources = sources.names.clone();
        let slots = items::expected_slots(&spec);
        let options = template_options(args, &sources, slots)?;
        if has_template && !args.input.pipe {
            hints::check_items(&args.sources, &args.input, &options)?;
        }
        spec.template_options = Some(options);
        // Mistakes in the flags should not wait for a slow producer, or for someone to type.
        Spec::new(spec.clone()).map_err(Error::usage)?;
        let unnamed = parse_templates(&spec)?;
        spec.template_options.get_or_insert_default().repeat_words =
            args.input.repeats_words(unnamed.joins_item_to_text());
        items::require_capabilities(&mut spec);
        if sources.parts().any(SourcePart::is_terminal) {
            let what = if has_template { "items" } else { "commands" };
            render::notice(quiet, format!("reading {what} from the terminal; Ctrl-D ends them"));
        }

        if args.input.has_items() {
            sources.make_repeatable(unnamed.uses_total())?;
        }
        let pace = Pace {
            is_stream: sources.parts().any(SourcePart::is_stream),
            is_product: sources.groups.len() > 1,
        };
        let notices = Notices::new(quiet);
        let other_runners = OtherRunners::new(&notices, args.surroundings.explicit_environment()?);
        scripts::check(&spec.stages, &other_runners);
        let combinations = if !args.input.has_items() {
            None
        } else {
            let format = format(&spec, &args.input, &sources, notices.clone(), other_runners)?;
            Some(Combinations::open(&sources, &format)?)
        };
        let names = combinations.as_ref().map(Combinations::column_names).unwrap_or_default();
        let options = spec.template_options.get_or_insert_default();
        options.column_names = names.clone();
        for stage in &mut spec.stages {
            stage.template = respell_template(&stage.template, options).map_err(template_error)?;
        }
        let mut templates = parse_templates(&spec)?;
        strays::check(&templates, &names, &args.input, &places, &notices)?;
        options::check(args, &spec, &templates, quiet)?;
        spec.template_options.get_or_insert_default().tasks = u64::from(args.input.once);
        let items = match combinations {
            Some(combinations) => {
                let grouping = items::grouping(&args.input, &templates, slots)?;
                let survey = if templates.uses_total() {
                    let survey = combinations.survey(&templates, grouping)?;
                    spec.template_options.get_or_insert_default().tasks = survey.tasks;
                    templates = parse_templates(&spec)?;
                    Some(survey)
                } else {
                    combinations.check_files(&templates, grouping)?
                };
                let survey = survey.unwrap_or_default();
                if survey.has_empty_input {
                    spec.require(EMPTY_INPUTS);
                }
                if survey.names_bucket {
                    spec.require(BUCKETS);
                }
                combinations.into_items(templates.clone(), grouping)
            }
            None if args.input.once => {
                templates = parse_templates(&spec)?;
                items::once(&templates)?
            }
            None => items::blocks(&templates, &args.input, &sources, notices)?,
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
        wanted: strays::wanted_columns(&*parse_templates(spec)?, &named, tables, args.plus).into(),
        notices,
        other_runners,
    })
}

fn template_options(args: &Args, sources: &Sources, slots: u32) -> Result<pb::TemplateOptions> {
    let InputArgs { header, pipe, plus, once, .. } = args.input;
    let fills_commands = args.input.fills_commands();
    if args.input.counts_twice() {
        return Err(Error::usage("without --pipe, -L and -n both count a task's items: give one"));
    }
    let max_args = args.input.per_task();
    if header && max_args.is_some() && !pipe {
        return Err(Error::usage("-n cannot be used with --header, whose names are for one row"));
    }
    if args.item_marker.as_ref().is_some_and(|marker| marker.is_empty()) {
        return Err(Error::usage("-I is empty"));
    }
    let columns = if (args.input.cuts_columns() && !header) || fills_commands {
        // Items may differ in width, so any number names a column.
        u32::MAX
    } else {
        max_args.filter(|_| !pipe).unwrap_or(1).saturating_mul(sources.count() as u32)
    };
    Ok(pb::TemplateOptions {
        item_marker: args.item_marker.as_ref().map(work::bytes).unwrap_or_default(),
        column_names: Vec::new(),
        columns,
        grouped: max_args.is_some() || fills_commands,
        plus,
        repeat_words: false,
        once,
        // Until they are counted, any number that shows whether a template asks.
        tasks: if plus { u64::MAX } else { 0 },
        slots: if plus || fills_commands { slots } else { 0 },
        fills_commands,
        step_paths: false,
    })
}

fn parse_templates(spec: &pb::JobSpec) -> Result<Arc<Templates>> {
    Templates::parse(spec).map(Arc::new).map_err(template_error)
}

pub fn template_error(error: TemplateError) -> Error {
    Error { hint: error.hint().map(str::to_owned), ..Error::usage(&error) }
}
