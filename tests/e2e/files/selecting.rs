//! Which files a task gets: globs, excludes, symbolic links and empty cells.

use std::os::unix::fs::symlink;

use super::*;

const FILES: &str = "-c 'echo $(find . -type f | LC_ALL=C sort); : {}'";

fn save_all(site: &Sandbox, names: &[&str]) {
    names.iter().for_each(|name| site.save(name, format!("{name}\n")));
}

#[test]
fn a_glob_brings_its_matches_and_an_items_characters_stay_text() {
    everywhere(|site| {
        save_all(site, &["r/a_1.fq", "r/a_2.fq", "r/ab_1.fq", "r/*_1.fq", "r/[a]_1.fq"]);
        save_all(site, &["ref.fa", "ref.fa.fai", ".ref.fa", "deep/x/y/z.db", "deep/z.txt"]);
        let line = format!("submit -k --in 'r/{{}}_?.fq' --shared '*ref.fa*' {FILES} a '*' '[a]'");
        let listed = |own: &str| format!("{own} ./ref.fa ./ref.fa.fai\n");
        let expected = ["./r/a_1.fq ./r/a_2.fq", "./r/*_1.fq", "./r/[a]_1.fq"].map(listed);
        assert_eq!(site.prints(&line), expected.concat());
        assert_eq!(site.prints(&format!("submit --in '**/*.db' {FILES} x")), "./deep/x/y/z.db\n");
        assert_eq!(site.prints(&format!("submit --in 'deep/*/' {FILES} x")), "./deep/x/y/z.db\n");

        site.exits(1, &format!("submit --in {{}} {FILES} 'r/a_?.fq'")).says("No such file");
        site.exits(1, &format!("submit --in 'r/{{}}_?.fq' {FILES} a b"))
            .says("r/b_?.fq: nothing matches it");
        assert_eq!(site.counts(), (1, 1));
        site.exits(2, &format!("submit --shared '*.none' {FILES} a")).says("nothing matches it");
    });
}

#[test]
fn a_path_that_exists_as_written_is_never_a_glob() {
    let site = Sandbox::new();
    save_all(&site, &["a[1].txt", "a1.txt", "b*", "bb"]);
    let line = format!("submit --in '{{}}[1].txt' --shared 'b*' {FILES} a");
    assert_eq!(site.prints(&line), "./a[1].txt ./b*\n");
    ["a[1].txt", "b*"].iter().for_each(|name| fs::remove_file(site.path(name)).unwrap());
    assert_eq!(site.prints(&line), "./a1.txt ./bb\n");
}

#[test]
fn matches_outside_the_folder_go_where_they_would_if_written_out() {
    everywhere(|site| {
        save_all(site, &["../far/s.bam", "../far/s.bai", "../far/x/same", "../far/y/same"]);
        assert_eq!(
            site.prints(&format!("submit --shared '../far/s.*' {FILES} a")),
            "./s.bai ./s.bam\n"
        );
        let line = "submit --in '{}.ba?' -c 'cat {}.bai {}.bam' ../far/s";
        assert_eq!(site.prints(line), "../far/s.bai\n../far/s.bam\n");
        site.exits(1, "submit --shared '../far/s.*' -c 'cat ../far/s.bam; : {}; false' a")
            .says("in a task's directory that is s.*");
        site.exits(1, &format!("submit --in '../far/*/same' {FILES} a")).says("also called same");
    });
}

#[test]
fn excluded_files_neither_travel_nor_count_as_inputs() {
    everywhere(|site| {
        save_all(site, &["src/a.c", "src/a.o", "src/.b.o", "src/.git/HEAD", "lib/b.c", "lib/b.o"]);
        symlink("nowhere", site.path("src/dangling.o")).unwrap();
        let flags = "--exclude '*.o' --exclude .git/";
        let line = format!("submit --in src --shared 'lib/*' --in lib/b.o {flags} {FILES} x");
        assert_eq!(site.prints(&line), "./lib/b.c ./lib/b.o ./src/a.c\n");

        let build =
            format!("{flags} --in src --out src/a.o -c 'cat src/a.c >src/a.o; echo {{}}' x");
        assert_eq!(site.prints(&format!("submit {build}")), "x\n");
        assert_eq!(site.contents("src/a.o"), "src/a.c\n");
        site.save("src/.git/HEAD", "moved");
        assert_eq!(site.prints(&format!("submit --resume last {build}")), "");
        site.exits(1, &format!("submit --in 'src/*.o' {flags} {FILES} x")).says("not excluded");
    });
}

#[test]
fn resuming_runs_a_task_again_when_its_glob_matches_other_files() {
    let site = Sandbox::new();
    save_all(&site, &["a.1", "b.1"]);
    let job = "-k --in '{}.*' --out {}.sum -c 'cat {}.? >{}.sum; echo {}' a b";
    assert_eq!(site.prints(&format!("submit {job}")), "a\nb\n");
    site.exits(1, &format!("submit --resume 1 {job}")).says("--exclude keeps it out");
    site.save("b.2", "b.2\n");
    assert_eq!(site.prints(&format!("submit --resume 1 --exclude '*.sum' {job}")), "b\n");
    assert_eq!(site.contents("b.sum"), "b.1\nb.2\n");
}

#[test]
fn a_globs_matches_are_guarded_like_any_input_and_change_in_place_once() {
    everywhere(|site| {
        save_all(site, &["a.1", "a.2", "b.1"]);
        site.exits(1, "submit --in '{}.*' --out b.1 -c 'echo {} >b.1' a b").says("--in-place");
        assert_eq!(site.contents("b.1"), "b.1\n");

        let job = "--in-place --in '{}.*' --out '{}.*' -c 'echo more | tee -a {}.*' a b";
        site.prints(&format!("submit {job}"));
        assert_eq!(site.prints(&format!("submit --resume last {job}")), "");
        assert_eq!(site.contents("a.2"), "a.2\nmore\n");
    });
}

#[test]
fn links_are_followed_on_request_and_a_circle_or_a_dangling_one_is_named() {
    everywhere(|site| {
        save_all(site, &["env/lib/site", "system/bin/tool", "system/share/data"]);
        symlink("lib", site.path("env/lib64")).unwrap();
        symlink(site.path("system/bin/tool"), site.path("env/tool")).unwrap();
        symlink("../system/share", site.path("env/share")).unwrap();
        site.exits(2, &format!("submit --shared env {FILES} x")).says("--follow-links");
        let follow = |flag| format!("submit --follow-links {flag} env {FILES} x");
        let all = "./env/lib/site ./env/lib64/site ./env/share/data ./env/tool\n";
        assert_eq!(site.prints(&follow("--shared")), all);
        site.prints(&format!("{} --detach", follow("--in")));
        assert_eq!(site.prints("wait last"), all);

        let link = site.path("system/share/link");
        for (target, problem) in [
            ("gone", "env/share/link: a broken symbolic link, to gone"),
            ("link", "env/share/link: a broken symbolic link, to link"),
            ("..", "env/share/link: it is a symbolic link to a folder above it"),
            ("../../env", "env/share/link: symbolic links lead in a circle"),
        ] {
            symlink(target, &link).unwrap();
            site.exits(2, &follow("--shared")).says(problem);
            site.exits(1, &follow("--in")).says(problem);
            fs::remove_file(&link).unwrap();
        }
        assert_eq!(site.prints("retry last"), all);
    });
}

#[test]
fn an_input_that_is_one_empty_cell_is_left_out() {
    everywhere(|site| {
        save_all(site, &["a1", "a2", "b1"]);
        site.save("samples.csv", "name,r1,r2\na,a1,a2\nb,b1,\nc,,\n");
        let job = "-k --csv --header --in {r1} --in {r2} -c 'echo {name} $(ls)' :::: samples.csv";
        assert_eq!(site.prints(&format!("submit {job}")), "a a1 a2\nb b1\nc\n");
        assert_eq!(site.prints(&format!("submit --resume last {job}")), "");
        site.exits(1, "submit --csv --header --in {r1}{r2} -c true :::: samples.csv")
            .says("be empty");
    });
}

#[test]
fn a_pipeline_file_takes_the_same_options() {
    let site = Sandbox::new();
    save_all(&site, &["d/a.1", "d/a.tmp", "elsewhere", "tools/x.tmp"]);
    symlink("../elsewhere", site.path("tools/link")).unwrap();
    let keys = "log = '{}.log'\nin = ['d/{}.*']\nshared = 'too?s'\nout = ['{}.out']\n\
                exclude = ['*.tmp']\nfollow-links = true\n";
    site.save("p.toml", format!("{keys}[[stage]]\nrun = 'echo */* >{{}}.log; >{{}}.out; false'"));
    site.exits(1, "submit --pipeline p.toml a");
    assert_eq!(site.contents("a.log"), "d/a.1 tools/link\n");
    assert!(!site.path("a.out").exists());
}

#[test]
fn bad_values_are_refused_before_there_is_a_job() {
    let site = Sandbox::new();
    for (flags, problem) in [
        ("--in {} --exclude ''", "names no file"),
        ("--in {} --exclude .", "names no file"),
        ("--in {} --exclude {.}.o", "no placeholders"),
        ("--in {} --exclude {1}.o", "no placeholders"),
        ("--plus --in {} --exclude {..}.o", "no placeholders"),
        ("--plus --in '{+/}/no-such-folder/*'", "would search /"),
        ("--out {} --exclude '*.o'", "no --in or --shared"),
        ("--follow-links", "no --in or --shared"),
        ("--log ''", "is empty"),
        ("--log {%}.log", "a path cannot hold"),
        ("--in {} --log {} --in-place", "would replace an input"),
        ("--log log --workdir /", "scratch folder"),
    ] {
        site.exits(2, &format!("submit {flags} -c 'true {{}}' a")).says(problem);
    }
    for (key, problem) in [
        ("follow-links = 'yes'", "`follow-links`: expected true or false"),
        ("exclude = ['{}']", "`exclude`: it takes no placeholders"),
        ("log = 3", "`log`: expected a list of paths"),
    ] {
        site.save("p.toml", format!("{key}\n[[stage]]\nrun = 'true'"));
        site.exits(2, "submit --pipeline p.toml a").says(problem);
    }
    assert!(site.job("last").is_null());
}
