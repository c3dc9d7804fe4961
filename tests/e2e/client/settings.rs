//! `cluster status JOB` shows how a job was submitted, and how to submit it again.

use serde_json::json;

use super::*;

#[test]
fn the_command_line_submits_the_same_job_with_the_settings_that_it_has_now() {
    let sandbox = Sandbox::new();
    let submit = "cluster submit -k --name 'a b' -j2 --priority -3 --mem 1.5G --timeout 90 --colsep , \
                  --halt soon,fail=9 -c $'echo {2} \"it\\'s\"\\ntest -e gate # {1}' ::: a,-b 'c,d e'";
    ended(sandbox.shell(submit), 1);
    sandbox.open_gate();
    let first = sandbox.prints("retry 1 --timeout 2h -j 50%");
    let status = sandbox.prints("status 1");
    assert!(status.contains("-j 50% --priority -3 --mem 1536M --timeout 2h --halt"), "{status}");

    let line = status.lines().find_map(|line| line.strip_prefix("again")).unwrap().trim();
    assert_eq!(ended(sandbox.shell(line), 0).stdout, first);
    let [one, two] = ["1", "2"].map(|job| sandbox.job(job));
    assert_eq!((&one["settings"], &one["name"]), (&two["settings"], &two["name"]));
    assert_eq!(two["command_line"], line);
    let shown = ["jobs", "priority", "memory_bytes", "max_running", "require"];
    let shown = shown.map(|name| one["settings"][name].clone());
    assert_eq!(json!(shown), json!(["50%", -3, 3 << 29, null, []]));
}

#[test]
fn it_holds_no_variables_value_and_names_earlier_jobs_by_their_ids() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit -c echo a");
    sandbox.prints("submit --after last --env TOKEN=hunter2 --env=KEY=hunter3 -c echo a");
    for shown in ["status 2", "status 2 --json", "status --json"].map(|line| sandbox.prints(line)) {
        assert!(!shown.contains("hunter"), "{shown}");
        assert!(shown.contains("--env TOKEN --env KEY --after 1 a"), "{shown}");
    }
}

#[test]
fn items_that_are_too_many_to_keep_are_said_to_be_missing() {
    let fleet = Fleet::with_agents(&[]);
    fleet.prints(&format!("submit --detach -c echo {}", numbers(5_000)));
    assert!(fleet.prints("status 1").contains("too many to keep"));
    assert_eq!(fleet.job("1")["command_line"], json!(null));
}
