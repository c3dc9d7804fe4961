//! Where this process stands at its terminal.
//!
//! It asks /proc, since in a container an id from outside reads as 0, on which rustix panics.

use std::{fs, process};

pub fn is_in_foreground() -> bool {
    ids().is_some_and(|[group, _, foreground]| group == foreground)
}

pub fn leads_session() -> bool {
    ids().is_some_and(|[_, session, _]| session == i64::from(process::id()))
}

/// Its process group, its session, and the terminal's foreground group or -1.
fn ids() -> Option<[i64; 3]> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let field = |index: usize| fields.get(index)?.parse().ok();
    Some([field(2)?, field(3)?, field(5)?])
}
