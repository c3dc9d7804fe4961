//! Kills and collects the processes that come to the agent when their worker dies.

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::{host::sweep_cgroups, processes};

/// Makes one pass over the agent's children, and says whether it found a stray. A killed stray's
/// own children come to the agent in turn, so passes must go on until one finds none.
///
/// Workers and tasks each have a process group of their own. A child in the agent's group was
/// started by some other part of the program, or before it.
pub fn sweep(is_live_worker: impl Fn(Pid) -> bool) -> bool {
    let own_group = processes::own_group();
    let mut children = processes::children();
    children.retain(|child| Some(child.group()) != own_group && !is_live_worker(child.pid));
    children.retain(|child| !child.keeps_podmans_namespaces());
    for stray in &children {
        stray.signal(Signal::KILL);
        // If it has not died yet, the next pass collects it.
        let _ = process::waitpid(Some(stray.pid), WaitOptions::NOHANG);
    }
    sweep_cgroups(is_live_worker) || !children.is_empty()
}
