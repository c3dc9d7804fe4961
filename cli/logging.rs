//! The log of a long-running process, on standard error.

use std::{
    env, fmt,
    io::{self, IsTerminal},
    os::unix::fs::MetadataExt,
};

use tracing::{Event, Level, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

use crate::render;

/// Starts logging, at the level that `CLUSTER_LOG` names.
pub fn init() {
    let level = match env::var("CLUSTER_LOG") {
        Ok(name) if !name.is_empty() => name.parse().unwrap_or_else(|error| {
            render::notice(false, format_args!("warning: ignoring CLUSTER_LOG={name}: {error}"));
            LevelFilter::INFO
        }),
        _ => LevelFilter::INFO,
    };
    // Libraries narrate every frame at the lower levels.
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("cluster", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = if stderr_is_journal() {
        lines.with_ansi(false).event_format(Journal).boxed()
    } else {
        let colour = io::stderr().is_terminal() && render::colour_allowed();
        lines.with_ansi(colour).with_target(false).boxed()
    };
    // Failure means that logging has been started already.
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

/// Children of a unit inherit `JOURNAL_STREAM`, so it counts only if it names this very stream.
fn stderr_is_journal() -> bool {
    let (Ok(stream), Ok(stderr)) = (env::var("JOURNAL_STREAM"), std::fs::metadata("/dev/stderr"))
    else {
        return false;
    };
    stream == format!("{}:{}", stderr.dev(), stderr.ino())
}

/// The journal adds the time itself, and reads the priority from a prefix.
struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(writer, "<{priority}>")?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
