//! Builds the last release from this repository's history, once for each target folder.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::harness::*;

const COMMIT: &str = "b319512fa945b5e06713d65a58e3bf089a0b85d5";

/// The path of the release's `cluster`.
pub fn release() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{COMMIT}"));
        let binary = folder.join("cluster");
        if !binary.exists() {
            fs::create_dir_all(&folder).unwrap();
            let source = tempfile::tempdir_in(folder).unwrap();
            fs::rename(build(source.path()), &binary).unwrap();
        }
        binary
    });
    &BINARY
}

fn build(source: &Path) -> PathBuf {
    let archive = source.join("source.tar");
    let mut git = Command::new("git");
    git.current_dir(env!("CARGO_MANIFEST_DIR")).args(["archive", COMMIT, "-o"]).arg(&archive);
    run(&mut git, "read the release's commit; a shallow clone needs `git fetch --unshallow`");
    run(Command::new("tar").current_dir(source).arg("-xf").arg(archive), "unpack the release");

    // Sharing today's target folder would replace today's crates, which have the same names.
    let target = source.join("target");
    copy_dependencies(&target.join("debug"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(source).env("CARGO_INCREMENTAL", "0");
    // Naming a test gives the dependencies the features that the copies were compiled with.
    cargo.args(["build", "--locked", "--bin", "cluster", "--test", "compatibility"]);
    run(cargo.arg("--target-dir").arg(&target), "build the release");
    target.join("debug/cluster")
}

/// Cargo compiles again any that does not fit. Our own crates stay behind, since it judges those
/// by their files' times, and would take today's for the release's.
fn copy_dependencies(to: &Path) {
    fs::create_dir_all(to).unwrap();
    let script = "tar -c --exclude='*cluster*' --exclude='e2e-*' --exclude=incremental \
                  --format=posix . | tar -x -C \"$1\"";
    let mut copy = Command::new("bash");
    copy.args(["-o", "pipefail", "-c", script, "bash"]).arg(to);
    run(copy.current_dir(Path::new(CLUSTER).parent().unwrap()), "copy compiled dependencies");
}

fn run(command: &mut Command, purpose: &str) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot {purpose}: {error}"));
    assert!(output.status.success(), "cannot {purpose}:\n{}", text(&output.stderr));
}
