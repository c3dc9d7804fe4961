//! Runs one command on the nodes of the allocation, and stops it in good order before time is up.

use std::{env, io, os::unix::process::CommandExt, pin::pin, process::Stdio, time::Duration};

use anyhow::Context;
use cluster_client::{Client, Home, home::host_name};
use cluster_deploy::slurm::Allocation;
use cluster_proto::{identity::Role, pb};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, Command},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    agent::CLEAR,
    index::Index,
    intermediates::Intermediates,
    lock::LockedStore,
    store::{WORKFLOW_PREFIX, find_job},
};
use crate::{
    error::{Error, Exit, Result},
    follow::Interrupts,
    render::{self, count},
    systemd::daemon,
};

/// Has the id of Slurm's job, in the tasks of its private fleet.
const ALLOCATION_VARIABLE: &str = "CLUSTER_ALLOCATION";
const TOKEN_TTL: Duration = Duration::from_secs(86_400);
const JOIN_INTERVAL: Duration = Duration::from_millis(10);
/// How long the first node waits for the last. One that comes later still gets work.
const STRAGGLER_TIME: Duration = Duration::from_secs(20);
const LEAVING_TIME: Duration = Duration::from_secs(20);
const CLEARING_TIME: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The time limit may be changed while the job runs.
const ASKING_INTERVAL: Duration = Duration::from_secs(300);
/// The last tenth of the time is for stopping, within these bounds.
const TIME_TO_STOP: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(120));

/// What a command is about to do.
pub enum Work {
    Submit { name: String, incremental: bool },
    Run { store: String, name: String },
    Retry { selector: String },
}

/// `command` is given the home through which it reaches the fleet.
pub async fn run_in_allocation(
    work: Work,
    quiet: bool,
    command: impl AsyncFnOnce(Home) -> Result<Exit>,
) -> Result<Exit> {
    let (allocation, home) = (current_allocation()?, Home::locate()?);
    let (store, id) = take_store(&home, &work, &format!("Slurm job {}", allocation.id)).await?;
    let is_workflow = store.name.starts_with(WORKFLOW_PREFIX);
    let intermediates = is_workflow.then(|| Intermediates::of(&home, &store.name));
    let (client, mut served) = store.serve(&home, &host_name(), quiet).await?;
    let (mut interrupts, notice) = (Interrupts::listen()?, daemon::notice_on_signal()?);
    // It changes once the command has set the job going, and from then on that heeds SIGTERM.
    let round = async || find_job(&client, id).await.map(|job| job.map(|job| job.round));
    let round_before = round().await?;
    let mut agents = Agents::start(&allocation, &client).await?;

    let running = async {
        interrupts.guard(agents.await_nodes(&allocation, &client, quiet)).await?;
        intermediates.iter().try_for_each(Intermediates::restore)?;
        let mut command = pin!(command(client.home().clone()));
        let stopping = async {
            let (reason, time_left) = tokio::select! {
                () = notice.cancelled() => (Error::failure("SIGUSR1 said that time is nearly up"), TIME_TO_STOP.1),
                left = time_nearly_up(&allocation) => (Error::failure("the allocation's time is nearly up"), left),
                _ = agents.srun.wait() => (Error::failure("the agents have all stopped"), Duration::ZERO),
                error = no_node_fits(&client, id) => (error, TIME_TO_STOP.1),
            };
            if let Some(intermediates) = &intermediates {
                if !agents.have_left_within(time_left / 2).await {
                    render::notice(false, "warning: there was no time to save every intermediate");
                }
                intermediates.save().map_err(Error::report).ok();
            }
            reason
        };
        let reason = tokio::select! {
            biased;
            // The command has had the signal too.
            signal = interrupts.next() => signal,
            ended = &mut command => return ended,
            error = served.failed() => return Err(error),
            reason = stopping => {
                // It cancels its job as for any SIGTERM, and delivers what has been made.
                signal_hook::low_level::raise(libc::SIGTERM).context("cannot stop the job")?;
                reason
            }
        };
        if round().await? == round_before {
            return Err(reason);
        }
        match command.await.unwrap_or_else(Error::report) {
            Exit::Success => Ok(Exit::Success),
            _ if reason.hint.is_some() => Err(reason),
            _ => Err(reason.hint(how_to_go_on(&work, id))),
        }
    };
    let outcome = running.await;
    agents.stop(&allocation).await;
    if matches!(outcome, Ok(Exit::Success)) {
        intermediates.iter().try_for_each(Intermediates::discard)?;
    }
    // The coordinator may have failed, so this does not wait for it.
    let is_absent = matches!(
        client.find_job(&id.to_string()).await,
        Err(cluster_client::Error::Call(status)) if status.code() == tonic::Code::NotFound
    );
    if is_absent && round_before.is_none() {
        Index::of(&home).remove(id);
    }
    outcome
}

fn current_allocation() -> Result<Allocation> {
    let allocation = Allocation::current().ok_or_else(|| {
        Error::usage("--slurm runs tasks only inside a Slurm allocation")
            .hint("sbatch -N 4 --exclusive --wrap 'cluster submit --slurm jobs.txt'")
    })?;
    if allocation.copies > 1 {
        let copies = allocation.copies;
        return Err(Error::usage(format!("srun has started {copies} copies of this command"))
            .hint("run it once, without srun: it reaches every node by itself"));
    }
    if env::var(ALLOCATION_VARIABLE).is_ok_and(|id| id == allocation.id) {
        return Err(Error::usage("a task of --slurm cannot start another fleet on the same nodes")
            .hint("give all the lines to one `cluster submit --slurm`, or write a workflow"));
    }
    Ok(allocation)
}

/// Also gives the job's id.
async fn take_store(home: &Home, work: &Work, holder: &str) -> Result<(LockedStore, u64)> {
    let (store, name) = match work {
        Work::Submit { name, .. } => (LockedStore::any(home, holder)?, name),
        Work::Run { store, name } => (LockedStore::named(home, store, holder).await?, name),
        Work::Retry { selector } => {
            let found = super::existing_store_of(home, selector).await?;
            let id = found.client.find_job(selector).await?.id;
            drop(found);
            let entry = Index::of(home).meant_by(&id.to_string())?.next();
            let entry = entry.with_context(|| format!("job {id} is not in the home's index"))?;
            return Ok((LockedStore::named(home, &entry.store, holder).await?, id));
        }
    };
    let id = store.reserve_id(home, name)?;
    Ok((store, id))
}

fn how_to_go_on(work: &Work, id: u64) -> String {
    match work {
        Work::Submit { incremental: false, .. } => {
            format!("to do the rest in the next allocation, run the same line with `--resume {id}`")
        }
        _ => "to do the rest in the next allocation, run the same line again".to_owned(),
    }
}

/// The one `srun` that runs them all.
struct Agents {
    srun: Child,
    /// It carries the token, and they leave when it closes, even if this process is killed.
    input: Option<ChildStdin>,
    token: String,
}

impl Agents {
    async fn start(allocation: &Allocation, client: &Client) -> Result<Self> {
        let (uses, ttl_micros) = (allocation.nodes, TOKEN_TTL.as_micros() as u64);
        let request = pb::CreateTokenRequest { role: Role::Agent.to_wire(), uses, ttl_micros };
        let token = client.identities().create_token(request).await?.into_inner().token;
        let (srun, input) = Self::spawn(allocation, &token, Stdio::inherit()).await?;
        Ok(Self { srun, input: Some(input), token })
    }

    async fn spawn(
        allocation: &Allocation,
        line: &str,
        errors: Stdio,
    ) -> Result<(Child, ChildStdin)> {
        let program = env::current_exe().context("cannot find this program's own file")?;
        let mut srun = allocation.on_every_node(program);
        // In a group of its own, so that Ctrl-C lets the job be cancelled first.
        srun.arg("slurm-agent").stdin(Stdio::piped()).stdout(io::stderr()).process_group(0);
        srun.stderr(errors).env(ALLOCATION_VARIABLE, &allocation.id);
        if env::var_os("CLUSTER_LOG").is_none() {
            srun.env("CLUSTER_LOG", "warn");
        }
        let mut srun = Command::from(srun).spawn().context("cannot run srun")?;
        let mut input = srun.stdin.take().expect("it was piped");
        // If srun has failed already, it has said why, and the wait for nodes ends at once.
        input.write_all(format!("{line}\n").as_bytes()).await.ok();
        Ok((srun, input))
    }

    /// Otherwise the first node would take all of a short job.
    async fn await_nodes(
        &mut self,
        allocation: &Allocation,
        client: &Client,
        quiet: bool,
    ) -> Result<()> {
        let (wanted, mut first_joined) = (allocation.nodes, None);
        loop {
            if let Some(status) = self.srun.try_wait().context("cannot wait for srun")? {
                return Err(Error::cluster(format!("srun could not start the agents ({status})"))
                    .hint(
                        "every node must see this program at the same path, and reach this host",
                    ));
            }
            let pb::Cluster { ready_nodes: ready, slots, .. } = client.reach().await?;
            let (nodes, cpus) = (count(ready.into(), "node"), count(slots, "CPU"));
            if ready >= wanted {
                render::notice(quiet, format!("Slurm job {}: {nodes}, {cpus}", allocation.id));
                return Ok(());
            }
            if ready > 0 && first_joined.get_or_insert_with(Instant::now).elapsed() > STRAGGLER_TIME
            {
                render::notice(false, format!("warning: starting with only {nodes} of {wanted}"));
                return Ok(());
            }
            sleep(JOIN_INTERVAL).await;
        }
    }

    /// They hand back their tasks, and hand on the files that a run still needs.
    async fn have_left_within(&mut self, limit: Duration) -> bool {
        self.input = None;
        timeout(limit, self.srun.wait()).await.is_ok()
    }

    async fn stop(mut self, allocation: &Allocation) {
        if !self.have_left_within(LEAVING_TIME).await {
            render::notice(
                false,
                "warning: some agents have not left; Slurm ends them with the job",
            );
            self.srun.kill().await.ok();
        } else if self.srun.wait().await.is_ok_and(|status| !status.success()) {
            self.clear_after_killed(allocation).await;
        }
    }

    /// Slurm refuses this step if the whole job is ending, and that is no news.
    async fn clear_after_killed(&self, allocation: &Allocation) {
        let line = format!("{CLEAR}{}", self.token);
        if let Ok((mut srun, _)) = Self::spawn(allocation, &line, Stdio::null()).await
            && timeout(CLEARING_TIME, srun.wait()).await.is_err()
        {
            srun.kill().await.ok();
        }
    }
}

/// Gives the time that is then left.
async fn time_nearly_up(allocation: &Allocation) -> Duration {
    let (mut stop_at, mut margin, mut has_warned) = (None, None, false);
    loop {
        let (asked_at, asking) = (Instant::now(), allocation.time_left());
        // A Slurm that hangs must not use up the time for stopping.
        let patience = if stop_at.is_some() { TIME_TO_STOP.0 / 5 } else { Duration::MAX };
        match timeout(patience, asking).await {
            Ok(Ok(left)) => {
                stop_at = left.map(|left| {
                    let margin =
                        margin.get_or_insert((left / 10).clamp(TIME_TO_STOP.0, TIME_TO_STOP.1));
                    asked_at + left.saturating_sub(*margin)
                });
            }
            Ok(Err(error)) if stop_at.is_none() && !std::mem::replace(&mut has_warned, true) => {
                render::notice(false, format!("warning: the time limit is not known: {error}"));
            }
            Ok(Err(_)) | Err(_) => {}
        }
        // Slurm counts in whole seconds.
        if stop_at.is_some_and(|at| at <= Instant::now() + Duration::from_secs(1)) {
            return margin.unwrap_or_default();
        }
        let next =
            Instant::now() + if margin.is_some() { ASKING_INTERVAL } else { ASKING_INTERVAL / 10 };
        sleep_until(stop_at.map_or(next, |at| at.min(next))).await;
    }
}

/// No other node will come, so to wait would only waste the allocation.
async fn no_node_fits(client: &Client, id: u64) -> Error {
    loop {
        sleep(WATCH_INTERVAL).await;
        if let Ok(job) = client.find_job(&id.to_string()).await
            && job.stuck
            && job.obstacle() == pb::Obstacle::NoNode
        {
            let reason = render::printable(job.reason.as_bytes());
            return Error::failure(format!("job {id} cannot go on in this allocation: {reason}"))
                .hint("ask sbatch for larger nodes, or for less for each task");
        }
    }
}
