//! The far end of a deploy, which runs on the host from a temporary copy of the program.

use std::{
    env,
    io::{self, BufRead, Write},
};

use cluster_client::home::create_private_dir;
use procfs::process::Process;
use serde::{Serialize, de::DeserializeOwned};

use super::messages::{Change, Failure, MARK, Plan, Prepared, Proceed};
use crate::{
    error::{Context, Result},
    program,
    systemd::{Scope, Setup, State, UnitSource, system},
};

/// The two streams that ssh gave this process.
pub struct Receiver<R, W> {
    pub input: R,
    pub output: W,
}

impl<R: BufRead, W: Write> Receiver<R, W> {
    pub fn plan(&mut self) -> Result<Plan> {
        self.receive()
    }

    /// Enrols the host and, once the head host says so, starts or upgrades its agent.
    ///
    /// `node_name` gives the name of the enrolled node that an agent with these arguments is.
    pub async fn carry_out(
        &mut self,
        setup: &Setup,
        state: &State,
        install: bool,
        node_name: impl Fn(&[String]) -> Option<String>,
    ) -> Result<()> {
        let manager = setup.manager;
        let running_node = node_name(&state.arguments).filter(|_| state.is_running());
        let mut binary = env::current_exe().cannot("find this program's own file")?;
        if manager.scope == Scope::User {
            create_private_dir(&setup.home.programs_dir())?;
            binary = system::copy_binary(&binary, &setup.home.programs_dir())?;
        }
        let unit = setup.prepare_with(&binary).await?;
        let node = node_name(&unit.arguments).ok_or(io::ErrorKind::NotFound);
        let node = node.cannot("read the new identity")?;

        let install = install || state.starts_at_boot;
        let is_current = unit.arguments == state.arguments
            && install == state.starts_at_boot
            && state.pid.is_some_and(|pid| runs_this_program(pid, &unit.arguments));
        let change = match (state.is_running(), is_current) {
            (false, _) => Change::Start,
            (true, false) => Change::Upgrade,
            (true, true) => Change::None,
        };
        self.send(Ok(Prepared { change, node, running_node, scope: manager.scope }))?;

        let Proceed = self.receive()?;
        match change {
            Change::None => Ok(()),
            _ if install || state.source == UnitSource::Installed => manager.install(&unit),
            _ => manager.start_transient(&unit),
        }
    }

    /// Sends the notices for the user, or why the deploy failed.
    pub fn finish(mut self, outcome: Result<Vec<String>, Failure>) -> Result<()> {
        self.send(outcome)
    }

    fn send(&mut self, message: Result<impl Serialize, Failure>) -> Result<()> {
        let line = serde_json::to_string(&message).cannot("encode a message")?;
        let sent = writeln!(self.output, "{MARK}{line}").and_then(|()| self.output.flush());
        sent.cannot("answer the head host")
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        let read = self.input.read_line(&mut line).and_then(|_| Ok(serde_json::from_str(&line)?));
        read.cannot("read the head host's message")
    }
}

/// The unit's file proves nothing, since another host may have changed it in a shared home.
fn runs_this_program(pid: u32, arguments: &[String]) -> bool {
    let theirs = || Process::new(pid.cast_signed());
    let words = theirs().and_then(|theirs| theirs.cmdline());
    words.is_ok_and(|words| words.get(2..) == Some(arguments))
        && matches!([theirs(), Process::myself()].map(program::bytes_of), [Ok(a), Ok(b)] if a == b)
}
