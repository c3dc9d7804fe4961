//! Tasks that change their inputs, and scratch that is hard to remove.

use super::*;

/// Writes `{}` at the start of `$f`, and puts its time back.
const EDIT: &str =
    "chmod u+w $f; touch -r $f r; printf {} | dd of=$f conv=notrunc status=none; touch -r r $f";

#[test]
fn an_edit_that_keeps_size_and_time_comes_back() {
    let sandbox = Sandbox::new();
    sandbox.save("dir/small", "aaaa");
    sandbox.save("dir/large", "a".repeat(100_000));
    let options = "--in dir --out dir/ --in-place";
    sandbox.prints(&format!("submit {options} -c 'for f in dir/*; do {EDIT}; done' bb"));
    assert_eq!(sandbox.contents("dir/small"), "bbaa");
    assert!(sandbox.contents("dir/large").starts_with("bbaa"));
}

#[test]
fn work_that_no_output_brings_back_is_mentioned() {
    let sandbox = Sandbox::new();
    sandbox.save("a", "1\n");
    for (job, is_lost) in [
        ("--in {} -c 'sed -i s/1/2/ {}' a", true),
        ("--out res/ -c 'echo >{}.txt' a", true),
        ("--in {} -c 'cat {}' a", false),
        ("--out res/ -c 'echo >{}.tmp >res/{}' a", false),
    ] {
        let said = sandbox.exits(0, &format!("submit {job}")).stderr;
        assert_eq!(said.contains("--out"), is_lost, "{job}: {said}");
    }
}

#[test]
fn a_write_to_a_shared_file_reaches_no_later_task_or_job() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("model", "a".repeat(100_000));
    let writers = format!("submit --shared model -c 'f=model; head -c 2 $f; {EDIT}' X Y Z");
    assert_eq!(fleet.prints(&writers), "aaaaaa");
    assert_eq!(fleet.prints("submit --in {} -c 'head -c 2 {}' model"), "aa");
}

#[test]
fn a_task_whose_shared_file_was_changed_under_it_runs_again() {
    let fleet = Fleet::with_agents(&[2]);
    fleet.save("model", "a".repeat(100_000));
    let (began, written) = (fleet.path("began"), fleet.path("written"));
    let (began, written) = (began.display(), written.display());
    let after = |path| format!("until [ -e {path} ]; do sleep 0.02; done");
    let write = format!("{}; chmod u+w model; echo X >model; : >{written}", after(&began));
    let read = format!(": >{began}; {}; head -c 1 model", after(&written));
    fleet.save("jobs", format!("[ -e {written} ] || {{ {write}; }}\n{read}\n"));
    fleet.prints("submit --shared model jobs");
    assert_eq!(fleet.prints("logs last"), "a");
}

#[test]
fn scratch_that_is_deeper_than_the_limit_on_open_files_is_removed() {
    let sandbox = Sandbox::new();
    let deep = "d/".repeat(1500);
    script(
        &sandbox,
        &format!("ulimit -n 512; cluster submit --out o -c ': >o; mkdir -p {deep}{{}}' x"),
    );
    assert_eq!(fs::read_dir(sandbox.local_dir().join("agent/scratch")).unwrap().count(), 0);
}
