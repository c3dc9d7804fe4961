//! `cluster doctor`: looks for what is wrong with this host's set-up, and says how to mend it.

mod cluster;
mod host;
mod standbys;

use std::fmt::Display;

use cluster_client::Home;
use serde::Serialize;

pub use self::cluster::some_names;
use super::Globals;
use crate::{
    error::{Error, Exit, Result},
    render,
};

/// Check identity, expiry, clock, reach, versions, standbys, disk and systemd, with a remedy for each fault
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print one JSON object for each check
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster doctor
  cluster doctor --json

Exit status: 0 no fault, 3 the cluster is unreachable or refuses this host, 1 any other fault.";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    detail: String,
    remedy: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, check: &'static str, detail: impl Display) {
        let detail = detail.to_string();
        self.0.push(Finding { check, verdict: Verdict::Ok, detail, remedy: None });
    }

    fn warning(&mut self, check: &'static str, detail: impl Display, remedy: impl Display) {
        let (detail, remedy) = (detail.to_string(), Some(remedy.to_string()));
        self.0.push(Finding { check, verdict: Verdict::Warning, detail, remedy });
    }

    fn fault(&mut self, check: &'static str, detail: impl Display, remedy: impl Display) {
        let (detail, remedy) = (detail.to_string(), Some(remedy.to_string()));
        self.0.push(Finding { check, verdict: Verdict::Fault, detail, remedy });
    }

    /// `remedy` serves for an error that brings none.
    fn error(&mut self, check: &'static str, error: Error, remedy: &str) {
        self.fault(check, error.message, error.hint.as_deref().unwrap_or(remedy));
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let home = Home::locate()?;
    let mut findings = Findings::default();
    cluster::examine(&home, globals, &mut findings).await;
    host::examine(&home, &mut findings);

    let Findings(findings) = findings;
    if args.json {
        render::print_json_lines(&findings)?;
    } else {
        render::print(findings.iter().map(describe).collect::<String>())?;
    }
    let faults = findings.iter().filter(|finding| finding.verdict == Verdict::Fault);
    Ok(match faults.map(|fault| fault.check == "reach").max() {
        None => Exit::Success,
        Some(false) => Exit::Failure,
        Some(true) => Exit::Cluster,
    })
}

fn describe(Finding { check, verdict, detail, remedy }: &Finding) -> String {
    let verdict = match verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "warning",
        Verdict::Fault => "FAULT",
    };
    let row = |verdict: &str, check: &str, text: &str| {
        format!("{verdict:<8} {check:<9} {}\n", render::printable(text.as_bytes()))
    };
    let remedy = remedy.as_ref().map(|remedy| row("", "", &format!("remedy: {remedy}")));
    row(verdict, check, detail) + &remedy.unwrap_or_default()
}
