//! What `submit` passes on of its own directory and environment.

use super::*;

const FUNCTION: (&str, &str) = ("BASH_FUNC_greet%%", "() { echo hello \"$1\"; }");

#[test]
fn a_local_task_has_the_submitters_folder_variables_and_functions() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("sub")).unwrap();
    let mut command = submit_command(&sandbox, "-k --env SET=2 --workdir sub --nice 19");
    command.env("INHERITED", "1").envs([FUNCTION]);
    let output = feed(&mut command, "echo $INHERITED $SET ${PWD##*/}\ngreet you\nnice\n");
    assert_eq!(printed(output), "1 2 sub\nhello you\n19\n");
}

#[test]
fn another_shell_runs_the_commands() {
    let output = submit(&Sandbox::new(), "--shell sh -c 'echo ${0##*/} {}' \"it's\"", "");
    assert_eq!(printed(output), "sh it's\n");
}

#[test]
fn a_fleets_task_gets_only_the_variables_that_were_asked_for() {
    let fleet = Fleet::with_agents(&[1]);
    let run = |flags: &str| {
        let mut command = submit_command(&fleet, flags);
        command.envs([("ONE", "1"), ("TWO", "2"), ("SSH_AUTH_SOCK", "mine"), FUNCTION]);
        let line = "[ \"$SSH_AUTH_SOCK\" != mine ] && echo $ONE/$TWO/$(type -t greet)";
        printed(feed(&mut command, line))
    };
    assert_eq!(run(""), "//\n");
    assert_eq!(run("--env ONE --env greet"), "1//function\n");
    assert_eq!(run("--env-all --env TWO=3"), "1/3/function\n");
}

#[test]
fn a_shell_without_pipefail_runs_a_job_with_outputs_that_has_no_pipe() {
    let sandbox = Sandbox::new();
    printed(submit(&sandbox, "--shell sh --out o -c 'false || echo {} >o' a", ""));
    assert_eq!(sandbox.contents("o"), "a\n");
}
