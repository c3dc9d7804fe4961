//! Running a fleet: its daemons and their settings, systemd, ssh roll-out, `doctor` and the package.

mod chart;
mod daemons;
mod deploy;
mod doctor;
mod machine;
mod on_demand;
mod package;
mod service;
mod settings;
mod standbys;
mod work_dir;
