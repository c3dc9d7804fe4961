//! A mistake in a workflow is exit 2, with its line, before anything runs.

use super::*;

#[test]
fn each_mistake_names_its_line_and_makes_no_job() {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    for (right, wrong, line, words) in [
        ("name = \"join\"", "name = join", 13, "name = join"),
        ("name = \"join\"", "name = \"shout\"", 13, "shout"),
        ("name = \"join\"", "", 12, "`name` is missing"),
        ("[lists]", "colour = 1\n[lists]", 2, "no such key"),
        ("for = \"word\"", "each = \"word\"", 7, "no such key"),
        ("for = \"word\"", "for = \"words\"", 7, "the lists are word"),
        ("for = \"word\"", "", 8, "to the step's `for`"),
        ("for = \"word\"", "for = \"word\"\nmem = 4", 8, "did you mean 4M"),
        ("for = \"word\"", "for = \"word\"\nenv = [\"NO_SUCH_VARIABLE\"]", 8, "no such variable"),
        ("[\"a\", \"b\"]", "{ table = \"none.csv\" }", 3, "cannot read none.csv"),
        ("[\"a\", \"b\"]", "\"a\"", 3, "expected"),
        ("[\"a\", \"b\"]", "[\"a\", \"c\"]", 8, "c.txt"),
        ("loud/{word}", "loud/one", 9, "loud/one"),
        ("loud/{word}", "../{word}", 9, "../"),
        ("<{in}", "<{wrd}.txt", 10, "{wrd}"),
        ("[\"{word}.txt\"]", "[\n  \"all\",\n]", 9, "all"),
        ("{word}.txt", "s3://bucket/{word}", 8, "bucket"),
        ("[lists]", "out = [\"none\"]\n[lists]", 2, "none"),
    ] {
        sandbox.save("workflow.toml", SHOUTS.replacen(right, wrong, 1));
        let place = format!("workflow.toml, line {line}: ");
        assert_eq!(sandbox.exits(2, "run").says(&place).says(words).stdout, "");
    }
    assert!(sandbox.job("last").is_null());
}

#[test]
fn a_missing_or_empty_file_is_named() {
    let sandbox = Sandbox::new();
    sandbox.exits(2, "run").says("cannot read workflow.toml");
    sandbox.save("empty.toml", "\u{feff}# Nothing yet\r\n");
    sandbox.exits(2, "run empty.toml").says("empty.toml has no step");
}

#[test]
fn a_graph_past_the_limit_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.save("n", numbers(10_000));
    let lists = "[lists]\na = { lines = 'n' }\nb = { lines = 'n' }\n";
    let step = "[[step]]\nname = 's'\nfor = ['a', 'b']\nout = '{a}/{b}'\nrun = ': >{out}'";
    sandbox.save("workflow.toml", format!("{lists}{step}"));
    sandbox.exits(2, "run").says("workflow.toml, line ").says("tasks");
}

#[test]
fn a_list_is_not_read_from_an_old_copy_of_an_output() {
    let sandbox = Sandbox::new();
    sandbox.save("made/urls", "old\n");
    for (list, output) in [
        ("lines = 'made/urls'", "made/urls"),
        ("lines = './made/../made/urls'", "made/"),
        ("table = 'made/urls'", "made/u*"),
    ] {
        let step =
            format!("[[step]]\nname = 'find'\nout = '{output}'\nrun = 'echo new >made/urls'");
        sandbox.save("workflow.toml", format!("[lists]\nurl = {{ {list} }}\n{step}"));
        sandbox.exits(2, "run").says("line 2: ").says("before step `find` makes");
    }
}
