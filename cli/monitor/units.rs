//! Shares and measured times, as the report and the terminal view write them.

use std::time::Duration;

use crate::render;

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Keeps a decimal for the shortest tasks, which would otherwise all read `0ms`.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.1}ms", seconds * 1e3),
        _ => render::duration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
    }
}
