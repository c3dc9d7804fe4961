//! `--log`: files that come back however their task ended.

use super::*;

fn await_end(site: &Sandbox) {
    eventually("the job has ended", || site.job("last")["finished"] == true);
}

#[test]
fn a_log_comes_back_from_any_failure_and_may_be_missing() {
    everywhere(|site| {
        site.save(
            "work",
            "[ $1 = silent ] || seq 20000 >logs/$1
             case $1 in
               fine|silent) echo >$1.out ;;
               exits) echo >$1.out; exit 3 ;;
               killed) kill -9 $$ ;;
             esac",
        );
        let files = "--shared work --out {}.out --log logs/{} --log 'core.*'";
        site.exits(
            1,
            &format!("submit {files} -c 'sh work {{}}' fine silent exits killed forgets"),
        );
        assert_eq!(site.counts(), (2, 3));
        assert_eq!(site.list(""), ["fine.out", "logs", "silent.out", "work"]);
        assert_eq!(site.list("logs"), ["exits", "fine", "forgets", "killed"]);
        assert!(site.contents("logs/killed") == numbers(20_000));
        assert_eq!(site.job("last")["uncollected"], 0);

        let stages = "-c 'echo {} >slow' -c 'sleep 600'";
        site.exits(1, &format!("submit --timeout 2s --log slow {stages} a")).says("timed out");
        assert_eq!(site.contents("slow"), "a\n");
        site.assert_scratch_empties();
    });
}

#[test]
fn a_detached_jobs_logs_wait_for_fetch_or_wait_through_a_restart() {
    let site = Sandbox::new();
    let submit = "submit --detach --log {}.log -c 'seq {} >{}.log; false' 1 20000";
    site.prints(submit);
    await_end(&site);
    site.stop_local_cluster();
    assert_eq!(site.job("last")["uncollected"], 2);
    site.exits(1, "fetch last --to elsewhere").says("outputs of 2 tasks");
    assert_eq!(site.list("elsewhere"), ["1.log", "20000.log"]);
    assert_eq!(site.job("last")["uncollected"], 0);

    site.prints(submit);
    site.exits(1, "wait last");
    assert!(site.contents("20000.log") == numbers(20_000));
}

#[test]
fn the_last_attempts_log_counts_and_is_no_input_of_a_retry() {
    everywhere(|site| {
        site.save("d/verdict", "1");
        let command = "'echo $CLUSTER_ATTEMPT $(ls {}) >>log; mv log {}; exit $(cat {}/verdict)'";
        site.exits(1, &format!("submit --retries 1 --in {{}} --log {{}}/log -c {command} d"));
        assert_eq!(site.contents("d/log"), "2 verdict\n");
        site.save("d/verdict", "0");
        site.prints("retry last");
        assert_eq!(site.contents("d/log"), "3 verdict\n");

        site.exits(1, &format!("submit --in {{}} --log {{}}/verdict -c {command} d"));
        assert_eq!(site.contents("d/verdict"), "0");
    });
}

#[test]
fn a_folder_of_logs_brings_no_half_made_output_or_input_from_a_failure() {
    everywhere(|site| {
        ["d/input", "d/output"].iter().for_each(|name| site.save(name, "whole"));
        let files = "--in d/input --out d/output --log d/ --in-place";
        let command = "'echo half | tee d/input d/output >d/log; false'";
        site.exits(1, &format!("submit --once {files} -c {command}")).says("it is an input");
        let found = ["d/input", "d/output", "d/log"].map(|name| site.contents(name));
        assert_eq!(found, ["whole", "whole", "half\n"]);
    });
}

#[test]
fn an_entry_that_cannot_travel_costs_a_failed_task_no_other_log() {
    let site = Sandbox::new();
    let command =
        "'for d in a b; do echo >$d/log; ln -s gone $d/latest; mkfifo $d/pipe; done; false'";
    site.exits(1, &format!("submit --once --log a/ --log 'b/*' -c {command}")).says("a/latest");
    assert_eq!([site.list("a"), site.list("b")], [["log"]; 2]);
}

#[test]
fn a_log_neither_excuses_a_task_nor_makes_it_run_again() {
    let site = Sandbox::new();
    let job = |flag| {
        format!(
            "-k {flag} {{}}.log -c 'echo {{}}; [ {{}} = none ] || echo >{{}}.log; [ {{}} != bad ]' ok none bad"
        )
    };
    site.exits(1, &format!("submit {}", job("--log")));
    fs::remove_file(site.path("ok.log")).unwrap();
    let resume = |flag| site.exits(1, &format!("submit --resume 1 {}", job(flag))).stdout;
    assert_eq!(resume("--log"), "bad\n");
    site.prints("remove 1");
    assert_eq!(resume("--log"), "bad\n");
    assert_eq!(resume("--out"), "ok\nnone\nbad\n");
}

#[test]
fn a_task_that_fails_in_place_leaves_its_input_alone() {
    everywhere(|site| {
        site.save("a", "1\n");
        let job = "--in-place --in {} --out {} --log {}.log -c 'echo 2 >>{}; cp {} {}.log; $END' a";
        site.exits(1, &format!("submit --env END=false {job}"));
        assert_eq!([site.contents("a"), site.contents("a.log")], ["1\n", "1\n2\n"]);
        site.prints(&format!("submit --env END=true --resume last {job}"));
        fs::remove_file(site.path("a.log")).unwrap();
        site.prints(&format!("submit --env END=true --resume last {job}"));
        assert_eq!(site.contents("a"), "1\n2\n");
    });
}

#[test]
fn a_log_that_cannot_come_back_is_named_and_hides_no_failure() {
    let site = Sandbox::new();
    let job = "--log pipe --log {} -c 'mkfifo pipe; echo said >{}; exit 7'";
    site.exits(1, &format!("submit {job} a")).says("log pipe: it is neither");
    assert_eq!(site.contents("a"), "said\n");

    fs::create_dir(site.path("b")).unwrap();
    site.exits(1, &format!("submit {job} b")).says("the log of task 1 is still on the coordinator");
    assert_eq!(site.listed("tasks last")[0]["exit_code"], 7);
    fs::remove_dir(site.path("b")).unwrap();
    site.exits(1, "fetch last");
    assert_eq!(site.contents("b"), "said\n");
}

#[test]
fn an_older_jobs_log_does_not_replace_a_newer_ones() {
    let site = Sandbox::new();
    site.prints("submit --detach --log log -c 'echo {} >log; false' old");
    site.exits(1, "submit --log log -c 'echo {} >log; false' new");
    site.exits(1, "wait 1").says("the newer job 2");
    assert_eq!(site.contents("log"), "new\n");
}

#[test]
fn a_job_with_only_logs_says_that_other_files_were_discarded() {
    let site = Sandbox::new();
    let quiet = site.exits(0, "submit --log {}.log -c 'echo >{}.log' a");
    assert!(!quiet.stderr.contains("discarded"), "{}", quiet.stderr);
    site.exits(0, "submit --log {}.log -c 'echo >{}.log; echo >result' a").says("discarded");
}

#[test]
fn a_failed_block_brings_its_log_back() {
    let site = Sandbox::new();
    site.save("lines", "good\nbad\n");
    site.exits(1, "submit --pipe -n1 --log {#}.log -c 'tee {#}.log | grep good' lines");
    assert_eq!([site.contents("1.log"), site.contents("2.log")], ["good\n", "bad\n"]);
}

#[test]
fn logs_of_failures_and_of_their_retries_flow_through_a_small_spool() {
    let mut fleet = Fleet::with_options("--spool-limit 1M");
    fleet.add_agent("node1", "--slots 2");
    fleet.save("items", numbers(12));
    let command = "'{ echo {} $CLUSTER_ATTEMPT; seq 100000; } >{}.log; false'";
    fleet.exits(1, &format!("submit --retries 2 --log {{}}.log -c {command} :::: items"));
    for item in 1..=12 {
        assert!(fleet.contents(format!("{item}.log")).starts_with(&format!("{item} 3\n")));
    }
}

#[test]
fn retention_spares_a_job_whose_logs_nobody_has_collected() {
    let mut fleet = Fleet::with_options("--retention-age 1s");
    fleet.add_agent("node1", "--slots 2");
    fleet.prints("submit --detach --log log -c 'echo {} >log; false' kept");
    await_end(&fleet);
    fleet.exits(1, "submit --log other -c 'echo {} >other; false' collected");
    // It sweeps soon after it starts.
    fleet.restart_coordinator(Signal::TERM);
    eventually("the newer job has expired", || fleet.listed("status").len() == 1);
    fleet.exits(1, "fetch 1");
    assert_eq!(fleet.contents("log"), "kept\n");
}
