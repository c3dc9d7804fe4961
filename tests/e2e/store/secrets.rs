//! An environment leaves the disk with its job.

use super::*;

fn files_with(sandbox: &Sandbox, secret: &str) -> Vec<PathBuf> {
    let has_it = |path: &PathBuf| {
        let bytes = path.is_file().then(|| fs::read(path).ok()).flatten().unwrap_or_default();
        memchr::memmem::find(&bytes, secret.as_bytes()).is_some()
    };
    files_under(&sandbox.home()).into_iter().filter(has_it).collect()
}

#[test]
fn a_removed_jobs_environment_is_in_no_page_of_the_database_or_its_log() {
    let mut fleet = Fleet::on_sqlite("").and_agents(&[1]);
    fleet.save("input", "x");
    let secrets =
        ["short-marker".to_owned(), "long-marker".repeat(2_000), "kept-marker".to_owned()];
    for secret in &secrets {
        // Providing inputs stores the job's definition a second time.
        fleet.prints(&format!("submit --env SECRET={secret} --in {{}} -c 'cat {{}}' input"));
    }
    fleet.prints("remove 1");
    assert_eq!(files_with(&fleet, "short-marker"), [] as [PathBuf; 0]);
    fleet.restart_coordinator(Signal::TERM);
    fleet.prints("remove 2");
    assert_eq!(files_with(&fleet, "long-marker"), [] as [PathBuf; 0]);
    assert_eq!(files_with(&fleet, "kept-marker").len(), 1);
}

#[test]
fn a_local_submits_whole_environment_goes_with_its_job() {
    let sandbox = Sandbox::new();
    ended(
        sandbox.shell("export SECRET=local-marker; cluster submit -c true a && cluster remove 1"),
        0,
    );
    assert_eq!(files_with(&sandbox, "local-marker"), [] as [PathBuf; 0]);
}
