//! `status`, `tasks`, `report` and a follower's output all name a task's step.

use serde_json::json;

use super::*;

#[test]
fn status_and_tasks_show_each_step() {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    sandbox.prints("run");
    sandbox.save("a.txt", "ten\n");
    sandbox.prints("run");
    let status = sandbox.prints("status last");
    assert!(status.contains("shout: 1 succeeded, 1 skipped\n"), "{status}");
    let steps = &sandbox.job("last")["steps"];
    assert_eq!((&steps[1]["name"], &steps[1]["after"]), (&json!("join"), &json!(["shout"])));
    assert_eq!(steps[0]["tasks"]["skipped"], 1);
    assert_eq!(sandbox.listed("tasks last")[0]["command"], "tr a-z A-Z <a.txt >loud/a");
    assert!(sandbox.prints("tasks last").starts_with("TASK  STEP "));
}

#[test]
fn report_names_the_chain_of_tasks_that_the_run_ended_on() {
    let sandbox = Sandbox::with_slots(1);
    save_shouts(&sandbox);
    sandbox.prints("run");
    let report = sandbox.listed("report last").remove(0);
    assert_eq!(
        (&report["steps"][0]["name"], &report["steps"][0]["runs"]),
        (&json!("shout"), &json!(2))
    );
    let path = report["critical_path"].as_array().unwrap();
    assert_eq!(Vec::from_iter(path.iter().map(|task| &task["step"])), ["shout", "join"]);

    sandbox.save("a.txt", "ten\n");
    sandbox.prints("run");
    assert_eq!(sandbox.listed("report last")[0]["critical_path"][0]["task"], 1);
    assert!(sandbox.prints("report last").contains("CRITICAL PATH"));
}

#[test]
fn output_is_tagged_listed_and_saved_by_step_and_values() {
    let sandbox = Sandbox::new();
    let step = "[[step]]\nname = 'say'\nfor = 'word'\nout = '{word}'\nrun = 'echo hi | tee {out}'\nalways = true";
    sandbox.save("workflow.toml", format!("[lists]\nword = ['a', 'b']\n{step}"));
    assert_eq!(sandbox.prints("run -k --tag --joblog log"), "say a\thi\nsay b\thi\n");
    assert!(sandbox.contents("log").ends_with("\techo hi | tee b\n"));
    let task = sandbox.listed("run -k").remove(0);
    assert_eq!(
        [&task["step"], &task["values"], &task["stdout"]],
        [&json!("say"), &json!(["a"]), &json!("hi\n")]
    );
    sandbox.prints("run --results saved");
    assert_eq!(sandbox.contents("saved/step/say/word/b/stdout"), "hi\n");
}
