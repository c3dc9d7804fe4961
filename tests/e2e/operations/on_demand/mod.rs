//! Machines that are here for a while: agents that leave, Slurm allocations, and `scale`.

mod leaving;
