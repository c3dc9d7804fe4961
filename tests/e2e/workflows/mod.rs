//! What the coordinator does for a run: restarts, lost nodes, failures, steering and small disks.
