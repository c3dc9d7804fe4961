//! Commands that start once for each slot, and are handed item after item.

use super::*;

/// Saves a resident that notes its start and its end, and runs `body` for each `$item`.
fn save_resident(sandbox: &Sandbox, body: &str) {
    let start = "echo x $CLUSTER_NODE $$ >>started";
    sandbox.save("r.sh", format!("{start}\nwhile read -r item; do {body}; done\necho >>ended"));
}

const SUBMIT: &str = "submit --resident -c 'bash r.sh'";

#[test]
fn one_process_for_each_slot_answers_all_items_and_ends_with_the_job() {
    let sandbox = Sandbox::with_slots(2);
    save_resident(&sandbox, "echo $item; [ $item != 7 ] || echo seven >&2");
    sandbox.save("items", numbers(2000));
    let printed = sandbox.exits(0, &format!("{SUBMIT} -k :::: items")).says("seven");
    assert_eq!(printed.stdout, numbers(2000));
    let starts = sandbox.starts();
    assert!(starts.len() <= 2);
    assert!(starts.iter().all(|start| !is_alive(start.pid)));
    assert_eq!(sandbox.contents("ended").len(), starts.len());
}

#[test]
fn a_crash_or_a_timeout_fails_only_the_item_in_hand() {
    let sandbox = Sandbox::with_slots(1);
    save_resident(&sandbox, "case $item in 2) exit 3;; 4) sleep 99;; 6) exit;; esac; echo $item");
    let printed = sandbox.exits(1, &format!("{SUBMIT} -k --timeout 2 1 2 3 4 5 6 7"));
    assert_eq!(printed.stdout, "1\n3\n5\n7\n");
    printed.says("exit code 3").says("timed out").says("exited without an answer");
}

#[test]
fn a_retry_gets_a_new_resident() {
    let sandbox = Sandbox::with_slots(1);
    save_resident(&sandbox, "if [ $item = b ] && mkdir once; then exit 1; fi; echo $item");
    assert_eq!(sandbox.prints(&format!("{SUBMIT} -k --retries 1 a b c")), "a\nb\nc\n");
    assert_eq!(sandbox.starts().len(), 2);
}

#[test]
fn one_that_exits_after_each_answer_is_started_again() {
    let printed = Sandbox::with_slots(1).prints("submit --resident -k -c 'head -1' a b c");
    assert_eq!(printed, "a\nb\nc\n");
}

#[test]
fn a_second_line_fails_its_own_item_however_late_it_comes() {
    let sandbox = Sandbox::with_slots(1);
    let body = "echo $item; case $item in 2) echo more;; 4|6) sleep 0.3; echo more;; esac";
    save_resident(&sandbox, body);
    for command in ["bash r.sh", "cat | bash r.sh", "bash r.sh | cat"] {
        even_items_fail_for_a_second_line(&sandbox, command);
    }
}

fn even_items_fail_for_a_second_line(sandbox: &Sandbox, command: &str) {
    let printed = sandbox.exits(1, &format!("submit --resident -c '{command}' 1 2 3 4 5 6"));
    printed.says("more than one line");
    for task in sandbox.listed("logs last") {
        let number = task["task"].as_u64().unwrap();
        assert_eq!(task["state"] == "succeeded", number % 2 == 1, "{task}");
        assert!(number % 2 == 0 || task["stdout"] == format!("{number}\n"), "{task}");
    }
}

#[test]
#[ignore = "needs Node.js"]
fn so_does_a_second_line_from_an_event_loop() {
    let sandbox = Sandbox::with_slots(1);
    let script = "require('readline').createInterface(process.stdin).on('line', item => {
        console.log(item);
        if (item == 2) { for (const end = Date.now() + 200; Date.now() < end;); console.log('more') }
        if (item == 4 || item == 6) setTimeout(() => console.log('more'), 300);
    })";
    sandbox.save("r.js", script);
    even_items_fail_for_a_second_line(&sandbox, "node r.js");
    sandbox.save("r.js", format!("setInterval(() => {{}}, 50).unref(); {script}"));
    let items = numbers(300).replace('\n', "a\n");
    sandbox.save("items", &items);
    assert_eq!(sandbox.prints("submit --resident -k -c 'node r.js' :::: items"), items);
}

#[test]
fn so_does_one_from_a_process_in_the_background() {
    let sandbox = Sandbox::with_slots(1);
    let late = "sleep 0.3; echo more";
    let body = format!("echo $item; case $item in 2|6) ({late}) & ;; 4) ( ({late}) & );; esac");
    save_resident(&sandbox, &body);
    even_items_fail_for_a_second_line(&sandbox, "bash r.sh");
}

#[test]
fn a_line_left_by_one_that_has_exited_fails_the_next_item() {
    use std::io::Write;
    let sandbox = Sandbox::with_slots(1);
    script(&sandbox, "mkfifo gate");
    save_resident(&sandbox, "(read -r <gate; echo more; kill $$) & echo $item");
    let (submit, mut items) = sandbox.begin_piped(&format!("{SUBMIT} --retries 1"));
    writeln!(items, "a").unwrap();
    eventually("it has answered", || submit.stdout() == "a\n");
    script(&sandbox, "echo >gate");
    eventually("it has exited", || !is_alive(sandbox.starts()[0].pid));
    writeln!(items, "b").unwrap();
    drop(items);
    ended(submit, 1).says("answers no item");
}

const THREADS: &str = "import sys, threading, time
def late(): time.sleep(0.3); print('more')
def tick():
    while True: time.sleep(0.05)
if sys.argv[1:]: threading.Thread(target=tick, daemon=True).start()
for line in sys.stdin:
    print(line, end='')
    if line == '4\\n': threading.Timer(0.3, print, ['more']).start()
    if line in ('2\\n', '6\\n'): threading.Thread(target=late).start()";

#[test]
#[ignore = "needs Python"]
fn so_does_one_from_another_thread() {
    let sandbox = Sandbox::with_slots(1);
    sandbox.save("r.py", THREADS);
    even_items_fail_for_a_second_line(&sandbox, "python3 -u r.py");
}

#[test]
#[ignore = "needs Python"]
fn a_thread_that_never_rests_is_mentioned_and_hides_no_other_and_no_retry_hides_those() {
    let submit = "submit --resident -c 'python3 -u r.py ticking'";
    let sandbox = Sandbox::with_slots(1);
    sandbox.save("r.py", THREADS);
    let printed = sandbox.exits(1, &format!("{submit} --retries 1 1 3 4"));
    printed.says("not seen to come to rest").says("more than one line");
    assert_eq!(sandbox.listed("tasks last --state failed")[0]["attempts"], 1);
}

/// Holds each answer back until the next item or the end of its input, as a slow network would.
const LAGGING: &str = "import select, sys
held = 'banner\\n'
while select.select([0], [], []) and (line := sys.stdin.readline()):
    print(held, end='')
    held = line
print(held, end='')";

#[test]
#[ignore = "needs Python"]
fn an_answer_that_an_event_loop_leaves_at_its_end_fails_the_job_for_good() {
    let fleet = Fleet::with_agents(&[1, 1]);
    fleet.save("r.py", LAGGING);
    let submit = "submit --resident -c 'python3 -u r.py' a b c";
    fleet.exits(1, submit).says("left a line that answers no item").says("submit it again");
    fleet.exits(2, "retry 1").says("no result of job 1 is sure");
    fleet.save("r.py", "import sys\nfor line in sys.stdin: print(line, end='')");
    assert_eq!(fleet.prints(&format!("{submit} -k --resume 1")), "a\nb\nc\n");
}

#[test]
fn so_does_one_from_a_thread_that_never_rests() {
    let sandbox = Sandbox::with_slots(1);
    let script = "(while :; do :; done) &
        held=banner; while read -r item; do echo $held; held=$item; done; echo $held";
    sandbox.save("r.sh", script);
    sandbox.exits(1, &format!("{SUBMIT} a b")).says("left a line that answers no item");
}

#[test]
fn the_last_words_of_one_that_was_seen_to_rest_are_no_fault_and_its_files_are_whole() {
    let sandbox = Sandbox::with_slots(1);
    sandbox.save("r.sh", "cat; echo bye; sleep 0.3; echo whole >summary");
    assert_eq!(sandbox.prints(&format!("{SUBMIT} -k a b")), "a\nb\n");
    assert_eq!(sandbox.contents("summary"), "whole\n");
}

#[test]
fn a_buffered_answer_earns_a_hint() {
    Sandbox::new().exits(1, "submit --resident -c 'tr a b' a").says("flush it");
}

#[test]
fn one_that_outgrows_its_memory_is_replaced() {
    let sandbox = Sandbox::with_slots(1);
    save_resident(
        &sandbox,
        "[ $item != big ] || (head -c 200M /dev/zero; sleep 99) | tail; echo $item",
    );
    let printed = sandbox.exits(1, &format!("{SUBMIT} -k --mem 50M a big c")).says("out of memory");
    assert_eq!(printed.stdout, "a\nc\n");
}

#[test]
fn cancel_kills_it() {
    let sandbox = Sandbox::with_slots(1);
    save_resident(&sandbox, "sleep 99");
    sandbox.prints(&format!("{SUBMIT} --detach a b"));
    let pid = sandbox.await_starts(1)[0].pid;
    sandbox.prints("cancel last");
    assert!(!is_alive(pid));
}

#[test]
fn shared_files_stay_for_as_long_as_it_does_and_columns_come_with_tabs() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("data/model", "m".repeat(50_000));
    fleet.save("r.sh", "while read -r item; do echo \"$item $(wc -c <data/model)\"; done");
    let printed = fleet.prints(&format!("{SUBMIT} -k --shared r.sh --shared data ::: a b ::: 1"));
    assert_eq!(printed, "a\t1 50000\nb\t1 50000\n");
}

#[test]
fn an_idle_one_has_left_its_gpu_before_another_job_gets_it() {
    use std::io::Write;
    let mut fleet = Fleet::with_agents(&[]);
    fleet.add_agent("a", "--slots 2 --resource gpus=1");
    save_resident(&fleet, "echo $item $CUDA_VISIBLE_DEVICES");
    let (submit, mut items) = fleet.begin_piped(&format!("{SUBMIT} --gpus 1"));
    writeln!(items, "first").unwrap();
    eventually("it has answered", || submit.stdout() == "first 0\n");
    let pid = fleet.starts()[0].pid;
    fleet.prints(&format!("submit --once --gpus 1 -c 'test ! -e /proc/{pid}'"));
    writeln!(items, "second").unwrap();
    drop(items);
    assert_eq!(ended(submit, 0).stdout, "first 0\nsecond 0\n");
}

#[test]
fn resume_tells_items_apart() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --resident -c cat a");
    assert_eq!(sandbox.prints("submit --resident --resume last -c cat b a"), "b\n");
}

#[test]
fn what_cannot_work_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.exits(2, "submit --resident -c 'cat {}' a").says("standard input");
    sandbox.exits(2, "submit --resident -c cat -c cat a").says("one command");
    sandbox.exits(2, "submit --resident -c cat --out x a").says("only shared files");
    sandbox.exits(1, "submit --resident -c cat 'a\nb'").says("holds a newline");
}
