//! Where this process stands at its terminal.
//!
//! It asks /proc, since in a container an id from outside reads as 0, on which rustix panics.

use procfs::process::{Process, Stat};

pub fn is_in_foreground() -> bool {
    own_stat().is_some_and(|own| own.pgrp == own.tpgid)
}

pub fn leads_session() -> bool {
    own_stat().is_some_and(|own| own.session == own.pid)
}

fn own_stat() -> Option<Stat> {
    Process::myself().and_then(|own| own.stat()).ok()
}
