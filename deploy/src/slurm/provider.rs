//! Machines on demand from Slurm: a batch job for each, whose script becomes the agent.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use cluster_client::Home;

use super::{remove_variables, squeue};
use crate::{
    Error, Result,
    error::Context,
    program,
    scale::{Machine, Order, Provider, Request, State},
};

/// Slurm counts from before the agent starts.
const START_TIME: Duration = Duration::from_secs(5);
const LAST_LINES: usize = 5;

pub struct Slurm {
    pub home: Home,
    /// Found at the start: once its file has been replaced, a process no longer knows the path.
    pub program: PathBuf,
    /// The user's own.
    pub sbatch_arguments: Vec<String>,
    pub call_timeout: Duration,
}

impl Slurm {
    fn sbatch(&self, machine: &Machine, own: &[String]) -> Command {
        let mut command = Command::new("sbatch");
        // The agent is not systemd's, even if this process is.
        remove_variables(&mut command, &["NOTIFY_SOCKET", "WATCHDOG_"]);
        remove_variables(&mut command, &["SBATCH_WAIT", "SBATCH_ARRAY_INX"]);
        command.args(["--parsable", "--nodes=1", "--ntasks=1", "--no-requeue"]);
        command.arg(format!("--cpus-per-task={}", machine.cpus));
        command.args(machine.memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20))));
        command.args((machine.gpus > 0).then(|| format!("--gres=gpu:{}", machine.gpus)));
        command.args(machine.time.map(|time| format!("--time={}", time.as_secs().div_ceil(60))));
        command.args(&self.sbatch_arguments).args(own);
        command
    }

    /// The token stays in its file: Slurm keeps a copy of the script.
    fn script(&self, order: &Order) -> Result<String> {
        let lifetime = order.machine.time.map(|time| time - START_TIME.min(time / 10));
        let mut words = vec![text(&self.program)?];
        words.extend(order.agent_arguments(lifetime));
        let words: Vec<String> = words.iter().map(|word| quote(word)).collect();
        Ok(format!(
            "#!/bin/sh\nexport CLUSTER_HOME={}\n\
             exec {} --work-dir=\"${{CLUSTER_AGENT_WORK_DIR:-${{TMPDIR:-/tmp}}}}\" --join=- <{}\n",
            quote(&text(self.home.root())?),
            words.join(" "),
            quote(&text(&order.token_file)?),
        ))
    }

    fn log(&self, name: &str) -> PathBuf {
        self.home.scale_dir().join(format!("{name}.log"))
    }

    async fn run(&self, command: Command, input: &str) -> Result<String> {
        program::run_within(command, input.as_bytes(), self.call_timeout).await
    }
}

impl Provider for Slurm {
    const NAME: &str = "Slurm";

    fn place(&self) -> String {
        self.sbatch_arguments.join(" ")
    }

    fn describe(&self, order: &Order) -> Result<String> {
        let command = self.sbatch(order.machine, &[]);
        let words = command.get_args().map(|word| quote(&word.to_string_lossy()));
        Ok(format!(
            "sbatch {} <<'EOF'\n{}EOF",
            Vec::from_iter(words).join(" "),
            self.script(order)?
        ))
    }

    async fn check(&self, order: &Order<'_>) -> Result<()> {
        let command = self.sbatch(order.machine, &["--test-only".to_owned()]);
        self.run(command, &self.script(order)?).await.map(drop)
    }

    async fn ask(&self, order: &Order<'_>) -> Result<String> {
        let own = [
            format!("--job-name={}", order.name),
            format!("--output={}", text(&self.log(&order.name))?.replace('%', "%%")),
            // A call that seemed to fail may have got through. Two of a name never run at once.
            "--dependency=singleton".to_owned(),
        ];
        let answer = self.run(self.sbatch(order.machine, &own), &self.script(order)?).await?;
        // Sites wrap sbatch in scripts that print notices first.
        let id = answer.lines().last().and_then(|line| line.split(';').next()?.parse::<u64>().ok());
        let unintelligible =
            || Error::Unintelligible { program: "sbatch", answer: answer.trim().to_owned() };
        id.map(|id| id.to_string()).ok_or_else(unintelligible)
    }

    async fn list(&self, _: &str) -> Result<Vec<Request>> {
        let mut command = squeue("%i|%T|%r|%j");
        command.args(["--me", "--states=all"]);
        Ok(self.run(command, "").await?.lines().filter_map(parse_row).collect())
    }

    async fn withdraw(&self, requests: &[Request]) -> Result<()> {
        let mut command = Command::new("scancel");
        remove_variables(&mut command, &["SCANCEL_"]);
        command.arg("--quiet").args(requests.iter().map(|request| &request.id));
        self.run(command, "").await.map(drop)
    }

    async fn last_words(&self, name: &str) -> String {
        let log = fs::read(self.log(name)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
    }

    async fn clear(&self, name: &str) -> Result<()> {
        // A job that never started has no log.
        fs::remove_file(self.log(name)).ok();
        Ok(())
    }
}

fn parse_row(row: &str) -> Option<Request> {
    let [id, word, reason, name] = Vec::from_iter(row.splitn(4, '|')).try_into().ok()?;
    let state = match word {
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_HOLD" => State::Waiting,
        "COMPLETING" => State::Ending,
        "COMPLETED" => State::Succeeded,
        "BOOT_FAIL" | "CANCELLED" | "DEADLINE" | "FAILED" | "NODE_FAIL" | "OUT_OF_MEMORY"
        | "PREEMPTED" | "TIMEOUT" => State::Failed,
        _ => State::Running,
    };
    let words = match (state, reason) {
        (State::Failed, _) => word,
        (State::Waiting, reason) if reason != "None" => reason,
        _ => "",
    };
    Some(Request { name: name.to_owned(), id: id.to_owned(), state, words: words.to_owned() })
}

fn text(path: &Path) -> Result<String> {
    let text = path.to_str().ok_or(std::io::ErrorKind::InvalidFilename);
    text.map(str::to_owned).cannot(format!("give Slurm the path {}", path.display()))
}

fn quote(word: &str) -> String {
    shlex::try_quote(word).expect("arguments and paths hold no NUL").into_owned()
}
