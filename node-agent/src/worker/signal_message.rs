//! What bash prints when a signal has ended a pipeline that it waited for.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use cluster_task::line::{Command, Redirection};
use rustix::process::Pid;

use crate::sys::describe_signal;

const STATUS_WIDTH: usize = 24;

/// `members` has the process of each command, and `status` is that of the whole.
pub fn signal_message(
    commands: &[Command],
    members: &[(Pid, ExitStatus)],
    status: ExitStatus,
) -> Option<Vec<u8>> {
    match status.signal()? {
        libc::SIGINT | libc::SIGPIPE => return None,
        libc::SIGTERM => return Some(format!("{}\n", describe(status)).into()),
        _ => {}
    }
    let mut message = Vec::new();
    for (index, (command, &(pid, status))) in commands.iter().zip(members).enumerate() {
        let (start, bar) = if index == 0 { ("bash: line 1: ", "") } else { ("     ", "| ") };
        let (how, padding) = match describe(status) {
            _ if index > 0 && status == members[0].1 => (String::new(), STATUS_WIDTH - 2),
            how => (how.clone(), STATUS_WIDTH.abs_diff(how.len())),
        };
        let core = if status.core_dumped() { "(core dumped) " } else { "" };
        let pid = pid.as_raw_pid();
        message.extend(format!("{start}{pid:5} {how}{:padding$}{core}{bar}", "").bytes());
        message.extend(command.source_without_redirections());
        message.extend(command.redirections.iter().flat_map(respell));
        message.push(b'\n');
    }
    Some(message)
}

fn describe(status: ExitStatus) -> String {
    match (status.signal(), status.code().unwrap_or(0)) {
        (Some(signal), _) => describe_signal(signal),
        (None, 0) => "Done".to_owned(),
        (None, code) => format!("Exit {code}"),
    }
}

fn respell(redirection: &Redirection) -> Vec<u8> {
    match redirection {
        Redirection::Read(file) => [b" < ", file.source].concat(),
        Redirection::Write { stream, append, file } => {
            let stream = match stream {
                None => " &",
                Some(1) => " ",
                Some(_) => " 2",
            };
            let arrow = if *append { ">> " } else { "> " };
            [stream.as_bytes(), arrow.as_bytes(), file.source].concat()
        }
        Redirection::Copy { stream, from } => format!(" {stream}>&{from}").into(),
    }
}
