//! What `service status` prints.

use cluster_deploy::{
    identity::AgentIdentity,
    systemd::{self, Activity, Manager, Scope, Service},
};
use cluster_proto::tls::Credentials;
use serde::Serialize;

use crate::{
    error::{Exit, Result},
    render,
};

#[derive(Debug, Serialize)]
struct Status {
    unit: String,
    scope: Scope,
    state: &'static str,
    starts_at_boot: bool,
    survives_logout: bool,
    pid: Option<u32>,
    restarts: u32,
    arguments: Vec<String>,
    /// The name that an agent has in the cluster, if the caller may read its identity.
    node: Option<String>,
}

pub fn show(manager: Manager, json: bool) -> Result<Exit> {
    let state = manager.state()?;
    let exit = if state.is_running() { Exit::Success } else { Exit::Failure };
    let status = Status {
        unit: manager.service.unit_name(),
        scope: manager.scope,
        state: activity_name(state.activity),
        starts_at_boot: state.starts_at_boot,
        survives_logout: manager.scope == Scope::System || systemd::is_lingering(),
        pid: state.pid,
        restarts: state.restarts,
        node: node_name(manager, &state.arguments),
        arguments: state.arguments,
    };
    if json {
        render::print_json(&status)?;
    } else {
        render::print(describe(&status, &manager.journal(None)))?;
    }
    Ok(exit)
}

pub fn activity_name(activity: Activity) -> &'static str {
    match activity {
        Activity::Running => "running",
        Activity::Starting => "starting",
        Activity::Restarting => "restarting",
        Activity::Stopping => "stopping",
        Activity::Failed => "failed",
        Activity::Stopped => "stopped",
    }
}

pub fn node_name(manager: Manager, flags: &[String]) -> Option<String> {
    Some(Credentials::load(&agent_identity(manager, flags)?.dir()).ok()?.name().to_owned())
}

/// The identity that an agent's unit with these flags uses.
pub fn agent_identity(manager: Manager, flags: &[String]) -> Option<AgentIdentity> {
    let home = manager.home().ok().filter(|_| manager.service == Service::Agent)?;
    let in_file = || crate::settings::AgentFlags::default().resolve(&home).ok()?.name;
    let in_unit = flags.iter().find_map(|flag| flag.strip_prefix("--name=")).map(str::to_owned);
    AgentIdentity::choose(&home, in_unit.or_else(in_file), None).ok()
}

fn describe(status: &Status, journal: &str) -> String {
    let mut lines = vec![format!("{} ({} unit): {}", status.unit, status.scope, status.state)];
    let mut row = |name: &str, value: String| lines.push(format!("  {name:<9} {value}"));
    if let Some(pid) = status.pid {
        row(
            "process",
            format!("{pid}, after {}", render::count(status.restarts.into(), "restart")),
        );
    }
    if let Some(node) = &status.node {
        row("node", node.clone());
    }
    if !status.arguments.is_empty() {
        row("settings", status.arguments.join(" "));
    }
    row("at boot", if status.starts_at_boot { "starts" } else { "does not start" }.to_owned());
    if !status.survives_logout {
        row("at logout", format!("stops, until `{}`", super::linger_remedy()));
    }
    if !journal.is_empty() {
        lines.push(String::new());
        lines.extend(journal.lines().map(str::to_owned));
    }
    lines.iter().map(|line| render::printable(line.as_bytes()) + "\n").collect()
}
