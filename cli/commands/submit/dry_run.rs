//! `submit --dry-run`: prints the commands that would run.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
};

use cluster_client::Resume;
use cluster_proto::spec::Spec;
use cluster_task::{layout::place_values, template::Values};
use serde::Serialize;

use super::{Args, plan::Plan};
use crate::{
    client::{self, Globals},
    error::{Error, Exit, Result},
    input::feed::Feed,
    render::{self, ItemView},
};

/// For `--json`: the fields of a task that are known before it runs.
#[derive(Serialize)]
struct Planned<'a> {
    task: u64,
    line: Option<u64>,
    command: Cow<'a, str>,
    #[serde(flatten)]
    item: ItemView<'a>,
}

/// Only `--resume` and `--incremental` make it ask a cluster anything.
pub async fn print(plan: Plan, args: &Args, globals: &Globals) -> Result<Exit> {
    let Plan { mut spec, templates, items, pace } = plan;
    let client = match args.resume.is_some() || args.incremental {
        true => Some(client::connect(globals).await?),
        false => None,
    };
    let is_local = client.as_ref().is_some_and(|client| client.is_local());
    spec.surroundings = Some(args.surroundings.resolve(is_local, &spec)?);
    let spec = Spec::new(spec).map_err(Error::usage)?;
    let mut resume = match &client {
        Some(client) => {
            super::resume::load(client, args, &spec).await?.map(Resume::preview).transpose()?
        }
        None => None,
    };
    let mut feed = Feed::start(items, pace.is_stream)?;
    let mut stdout = BufWriter::new(io::stdout());
    let names = spec.wire().template_options.clone().unwrap_or_default().column_names;
    let mut task = 0;
    loop {
        let batch = feed.next().await?;
        for item in batch.items {
            task += 1;
            if resume.as_mut().is_some_and(|resume| resume.skips(task, &item)) {
                continue;
            }
            let placed = spec.has_files().then(|| place_values(&templates, task, &item.values));
            let placed = placed.transpose().map_err(Error::usage)?;
            let values = Values { values: placed.as_ref().unwrap_or(&item.values), task, slot: 1 };
            let mut commands = templates.display(&values).map_err(Error::usage)?;
            if args.output.json {
                let (line, command) =
                    ((item.line > 0).then_some(item.line), String::from_utf8_lossy(&commands));
                let item = ItemView::new(&item.values, &names);
                commands = render::json_text(&Planned { task, line, command, item })?.into();
            }
            commands.push(b'\n');
            stdout.write_all(&commands).map_err(Error::stdout)?;
        }
        stdout.flush().map_err(Error::stdout)?;
        if batch.last {
            return Ok(Exit::Success);
        }
    }
}
