//! Bad inputs and outputs, each of which fails only its own task and names the path.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_bad_input_fails_only_its_task_and_retry_reads_it_afresh() {
    everywhere(|site| {
        site.save("good", "good");
        site.save("secret", "secret");
        site.save("leaky/file", "file");
        symlink("../secret", site.path("leaky/link")).unwrap();
        site.shell(
            "mkfifo pipe; cluster submit --in {} --out {}.out -c 'cp -r {} {}.out' \
                 absent good leaky pipe",
        )
        .exits(1)
        .says("absent: No such file")
        .says("leaky/link: a symbolic link that leads outside")
        .says("pipe: it is neither");
        assert_eq!(site.counts(), (1, 3));

        site.shell("rm pipe leaky/link good; echo late | tee pipe >absent; cluster retry last")
            .exits(0);
        assert_eq!(site.read("absent.out"), b"late\n");
        assert_eq!(site.read("good.out"), b"good");
    });
}

#[test]
fn an_input_that_changes_before_it_has_been_read_whole_fails_its_task() {
    let site = Sandbox::new();
    site.save("steady", noise(100_000, 1));
    site.save("changing", noise(100_000, 2));
    site.prints(&format!("submit --detach --cpus all -c {GATED} first"));
    site.await_starts(1);
    let submit =
        site.begin("submit -j1 --in {} -c 'wc -c {}' steady steady steady steady changing");
    eventually("the inputs are named", || {
        site.job("2")["reason"].as_str().is_some_and(|reason| reason.contains("free slot"))
    });
    // The change counts however it falls against the submitter's first look at the file.
    let mut submit = Some(submit);
    let ran = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| submit.take().unwrap().exits(1));
        let mut file = fs::File::options().append(true).open(site.path("changing")).unwrap();
        while !waiting.is_finished() {
            std::io::Write::write_all(&mut file, b"more").unwrap();
            site.open_gate();
        }
        waiting.join().unwrap()
    });
    ran.says("changing: ").says("changed");
    assert_eq!(site.counts(), (4, 1));
}

#[test]
fn a_missing_shared_file_is_refused_before_anything_runs() {
    let site = Sandbox::new();
    site.shell("cluster submit --shared nothing.bin -c 'echo {}' a").exits(2).says("nothing.bin");
    assert_eq!(site.shell("cluster status --json").exits(0).stdout, "");
}

#[test]
fn an_output_comes_only_from_a_task_that_succeeded_and_made_them_all() {
    everywhere(|site| {
        site.shell(
            "cluster submit --out {}.a --out '{}.b*' -c 'case {} in \
                 good) touch {}.a {}.b;; no-a) touch {}.b;; no-b) touch {}.a;; \
                 piped) touch {}.a; false | cat >{}.b;; esac' good no-a no-b piped",
        )
        .exits(1)
        .says("no-a.a: the task did not make it")
        .says("no-b.b*: the task made nothing that matches");
        assert_eq!(site.list("."), ["good.a", "good.b"]);
        site.assert_scratch_empties();
    });
}

#[test]
fn a_link_among_outputs_cannot_lead_out_of_scratch() {
    everywhere(|site| {
        site.save("outside/secret", "secret");
        site.shell(
            "cluster submit --env OUTSIDE=$PWD/outside --out {}/ -c 'echo made >made; case {} in \
                 within) ln -s ../made {}/link;; file) ln -s $OUTSIDE/secret {}/link;; \
                 folder) rmdir {}; ln -s $OUTSIDE {};; esac' within file folder",
        )
        .exits(1)
        .says("file/link: a symbolic link that leads outside")
        .says("folder: a symbolic link leads outside scratch");
        assert_eq!(site.list("."), ["outside", "within"]);
        assert_eq!(site.read("within/link"), b"made\n");
        site.assert_scratch_empties();
        assert_eq!(site.read("outside/secret"), b"secret");
    });
}

#[test]
fn delivery_writes_through_no_link_that_the_user_did_not_name() {
    let site = Sandbox::new();
    site.save("elsewhere/file", "untouched");
    site.shell(
        "mkdir real; ln -s real out; ln -s ../elsewhere real/a; mkdir real/b; \
             ln -s ../../elsewhere/file real/b/file; \
             cluster submit --out out/ -c 'mkdir out/{}; echo new >out/{}/file' a b",
    )
    .exits(1)
    .says("real/a: it is a symbolic link");
    assert_eq!(site.read("elsewhere/file"), b"untouched");
    assert_eq!(site.read("real/b/file"), b"new\n");
}

#[test]
fn of_two_tasks_that_write_one_file_the_second_fails_also_when_retried() {
    everywhere(|site| {
        site.shell("cluster submit --out same -c 'echo {} >same' a b")
            .exits(1)
            .says("same: task")
            .says("has already written it");
        assert_eq!(site.counts(), (1, 1));
        let first = site.read("same");
        site.shell("cluster retry last").exits(1).says("has already written it");
        assert_eq!(site.read("same"), first);
    });
}

#[test]
fn an_output_that_cannot_land_is_kept_for_a_later_fetch() {
    everywhere(|site| {
        site.shell("mkdir a.out; cluster submit --out {}.out -c 'seq 50000 >{}.out' a b")
            .exits(1)
            .says("a.out: a file cannot replace a folder");
        assert_eq!(site.counts(), (1, 1));
        site.shell("rmdir a.out; cluster fetch last && cmp a.out b.out").exits(0);
        assert_eq!(site.counts(), (2, 0));
    });
}

#[test]
fn scratch_goes_even_if_the_task_locked_it_or_was_cancelled() {
    everywhere(|site| {
        site.shell("cluster submit --out {} -c 'mkdir -p a/b; touch {} a/b/c; chmod 0 a/b a; chmod 500 .' x")
            .exits(0);
        site.shell("cluster submit --detach --env HERE=$PWD --out {} -c 'touch {} $HERE/began; sleep 999' y")
            .exits(0);
        eventually("the task runs", || site.path("began").exists());
        site.shell("cluster cancel last").exits(0);
        site.assert_scratch_empties();
    });
}
