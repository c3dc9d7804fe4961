//! `submit --dry-run`: prints the commands that would run.

use std::io::{self, BufWriter, Write};

use cluster_client::Resume;
use cluster_proto::spec::Spec;
use cluster_task::{layout::place_values, template::Values};

use super::{Args, plan::Plan};
use crate::{
    client::{self, Globals},
    error::{Error, Exit, Result},
    input::feed::Feed,
};

/// Only `--resume` makes it ask a cluster anything.
pub async fn print(plan: Plan, args: &Args, globals: &Globals) -> Result<Exit> {
    let Plan { mut spec, templates, items, pace } = plan;
    let client = match args.resume {
        Some(_) => Some(client::connect(globals).await?),
        None => None,
    };
    let is_local = client.as_ref().is_some_and(|client| client.is_local());
    spec.surroundings = Some(args.surroundings.resolve(is_local)?);
    let spec = Spec::new(spec).map_err(Error::usage)?;
    let mut resume = match &client {
        Some(client) => {
            super::resume::load(client, args, &spec).await?.map(Resume::preview).transpose()?
        }
        None => None,
    };
    let mut feed = Feed::start(items, pace.is_stream)?;
    let mut stdout = BufWriter::new(io::stdout());
    let mut task = 0;
    loop {
        let batch = feed.next().await?;
        for mut item in batch.items {
            task += 1;
            if resume.as_mut().is_some_and(|resume| resume.skips(task, &item)) {
                continue;
            }
            if spec.has_files() {
                item.values = place_values(&templates, task, &item.values).map_err(Error::usage)?;
            }
            let values = Values { values: &item.values, task, slot: 1 };
            let mut commands = templates.display(&values).map_err(Error::usage)?;
            commands.push(b'\n');
            stdout.write_all(&commands).map_err(Error::stdout)?;
        }
        stdout.flush().map_err(Error::stdout)?;
        if batch.last {
            return Ok(Exit::Success);
        }
    }
}
