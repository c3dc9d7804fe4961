//! `submit --dry-run`: prints the commands that would run.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use cluster_client::Digests;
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
    let Plan { spec, templates, items, pace } = plan;
    args.surroundings.resolve(false)?;
    let spec = Spec::new(spec).map_err(Error::usage)?;
    let mut resume = match &args.resume {
        Some(selector) => {
            let client = client::connect(globals).await?;
            Some(super::resume::load(&client, selector, templates.clone()).await?)
        }
        None => None,
    };
    let reads_files = resume.is_some() && spec.has_inputs();
    let mut digests = reads_files.then(|| Digests::new(spec.wire())).transpose()?;
    let mut feed = Feed::start(items, pace.is_stream)?;
    let mut stdout = BufWriter::new(io::stdout());
    let mut task = 0;
    loop {
        let batch = feed.next().await?;
        for mut item in batch.items {
            task += 1;
            let digest = match &mut digests {
                Some(digests) => digests.of(&templates, task, &item.values),
                None => Some(Bytes::new()),
            };
            if let (Some(resume), Some(digest)) = (&mut resume, digest)
                && resume.claim(task, &item, &digest)
            {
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
