//! A run says what it leaves out or replaces, where that may not be meant.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn shouts() -> Sandbox {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    sandbox
}

#[test]
fn own_files_among_an_earlier_steps_outputs_are_named() {
    for input in ["loud/*", "loud/", "loud"] {
        let sandbox = shouts();
        let workflow = SHOUTS.replace("[\"loud/*\"]", &format!("['{input}']"));
        sandbox.save("workflow.toml", workflow.replace("cat {in}", "cat loud/*"));
        sandbox.save("loud/a", "an old copy");
        assert!(!sandbox.exits(0, "run --dry-run").stderr.contains("leaves out"));
        sandbox.save("loud/mine", "");
        let said = format!("line 14: `{input}` means only what earlier steps make");
        sandbox.exits(0, "run").says(&said).says("leaves out `loud/mine`;");
        assert_eq!(sandbox.contents("all"), "ONE\nTWO\n");
    }
}

#[test]
fn rows_that_a_star_cannot_match_are_named() {
    let sandbox = shouts();
    [".b.txt", "c/d.txt"].iter().for_each(|name| sandbox.save(name, "odd\n"));
    let workflow = SHOUTS.replace("\"b\"]", "\".b\", \"c/d\"]").replace("cat", "ls");
    let said = "`loud/*` leaves out `loud/.b`;";
    sandbox.save("workflow.toml", &workflow);
    sandbox.exits(0, "run").says(said);
    sandbox.save(
        "workflow.toml",
        workflow.replace("loud/{word}", "loud/{word}.up").replace("/*", "/*.up"),
    );
    sandbox.exits(0, "run").says("`loud/*.up` leaves out `loud/.b.up`, `loud/c/d.up`;");
    sandbox
        .save("workflow.toml", format!("out = ['loud/*']{}", workflow.replace("loud/*", "loud/a")));
    sandbox.exits(0, "run").says("line 1: ").says(said);
    sandbox.save("workflow.toml", workflow.replace("loud/*", "loud/"));
    assert!(!sandbox.exits(0, "run --dry-run").stderr.contains("matches no"));
}

#[test]
fn a_file_that_no_run_made_is_named_before_it_is_replaced() {
    let sandbox = shouts();
    sandbox.save("all", "mine");
    for line in ["run --dry-run", "run"] {
        sandbox.exits(0, line).says("`all` is there already, and will be replaced");
    }
    assert!(!sandbox.exits(0, "run --force join").stderr.contains("replaced"));

    sandbox.save("workflow.toml", "[[step]]\nname = 's'\nout = 'd/'\nrun = 'echo >d/made'");
    sandbox.save("d/mine", "");
    sandbox.exits(0, "run").says("`d/mine` is there already, and will be replaced if");
    assert!(!sandbox.exits(0, "run --force s").stderr.contains("replaced"));
}

#[test]
fn a_dry_run_names_an_edited_result_and_leaves_it() {
    let sandbox = shouts();
    sandbox.prints("run");
    sandbox.save("all", "mine");
    sandbox.exits(0, "run --dry-run").says("`all` is not as its task last made it");
    sandbox.save("a.txt", "six\n");
    sandbox.exits(0, "run --dry-run").says("`all` is not as its task last made it");
    assert_eq!(sandbox.contents("all"), "mine");
}

#[test]
fn a_result_gets_its_executable_bit_back_and_keeps_one_that_it_was_given() {
    let sandbox = Sandbox::new();
    let step = "[[step]]\nname = 's'\nout = ['tool', 'text']\nrun = 'touch {out}; chmod +x tool'";
    sandbox.save("workflow.toml", step);
    sandbox.prints("run");
    for (name, mode) in [("tool", 0o600), ("text", 0o700)] {
        fs::set_permissions(sandbox.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    assert_eq!(run(&sandbox, ""), "");
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["tool", "text"].map(mode), [0o700; 2]);
}

#[test]
fn a_file_with_a_globs_name_is_one_more_match() {
    let sandbox = Sandbox::new();
    ["i/*", "i/a", "j[1]", "j1"].iter().for_each(|name| sandbox.save(name, format!("{name} ")));
    sandbox.save(
        "workflow.toml",
        "[lists]\nfile = { files = 'i/*' }\n\
         [[step]]\nname = 'each'\nfor = 'file'\nin = '{file}'\nout = 'o/{file/}'\nrun = 'cp {in} {out}'\n\
         [[step]]\nname = 'all'\nin = ['i/*', 'j[1]']\nout = 'all'\nrun = 'cat {in} >{out}'",
    );
    assert_eq!(run(&sandbox, ""), "1 all, 2 each");
    assert_eq!(["o/*", "all"].map(|name| sandbox.contents(name)), ["i/* ", "i/* i/a j[1] "]);
}

#[test]
fn a_dry_run_names_an_input_that_has_changed_before_one_that_may() {
    let sandbox = Sandbox::new();
    let workflow = "[[step]]\nname = 'get'\nalways = true\nout = ['got']\nrun = 'echo >got'\n\
                    [[step]]\nname = 'use'\nin = ['got', 'own']\nout = ['all']\nrun = 'cat {in} >all'";
    sandbox.save("workflow.toml", workflow);
    sandbox.save("own", "old");
    sandbox.prints("run");
    assert!(sandbox.prints("run --dry-run").contains("# if got comes out different"));
    sandbox.save("own", "new");
    assert!(sandbox.prints("run --dry-run").contains("# own has changed"));
}
