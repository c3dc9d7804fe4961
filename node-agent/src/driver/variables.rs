//! Which of the agent's variables its tasks do not get.

/// Whether a variable is the agent's own business: systemd's dealings with it, or its settings,
/// which may hold a token. So is its place in a Slurm step, from which an MPI program would take
/// itself for a rank. The home and the allocation stay, so that `cluster` in a task knows where it is.
pub fn is_for_the_agent(name: &[u8]) -> bool {
    const PREFIXES: &str =
        "CLUSTER_ WATCHDOG_ LISTEN_FD MEMORY_PRESSURE_ PMI_ PMIX_ SLURM_PMI SLURM_STEP SLURM_SRUN_";
    const NAMES: &str = "NOTIFY_SOCKET JOURNAL_STREAM INVOCATION_ID LISTEN_PID SYSTEMD_EXEC_PID \
        SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_NTASKS SLURM_NPROCS SLURM_TASK_PID";
    NAMES.split(' ').any(|own| name == own.as_bytes())
        || (PREFIXES.split(' ').any(|own| name.starts_with(own.as_bytes()))
            && !matches!(name, b"CLUSTER_HOME" | b"CLUSTER_ALLOCATION"))
}
