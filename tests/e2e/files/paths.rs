//! What travels to a task and back, and where it lands.

use std::{
    ffi::OsStr,
    fs::{File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, symlink},
    },
    time::{Duration, SystemTime},
};

use super::*;

#[test]
fn files_of_every_size_come_back_intact() {
    everywhere(|site| {
        let sizes = [0, 1, 16 << 10, (16 << 10) + 1, 1 << 20, (5 << 20) + 3];
        for size in sizes {
            site.save(format!("data/{size}.in"), noise(size, size as u64));
        }
        site.shell("cluster submit --in {} --out {.}.out -c 'cat {} {} >{.}.out' data/*.in")
            .exits(0);
        for size in sizes {
            assert!(site.read(format!("data/{size}.out")) == noise(size, size as u64).repeat(2));
        }
        assert_eq!(site.list("data").len(), 2 * sizes.len(), "no partial file is left");
        site.assert_scratch_empties();
    });
}

#[test]
fn a_file_may_have_any_name() {
    everywhere(|site| {
        let names: [&[u8]; 8] =
            [b"a b", b"it's", b"$(id)", b"-n", b"\xff", b"new\nline", b"star*[x]?", &[b'n'; 250]];
        for name in names {
            site.save(OsStr::from_bytes(&[b"d/", name].concat()), name);
        }
        site.shell(
            "find d -type f -print0 >list; cluster submit -0 --in {} --out '{}.[o]*' \
                 -c 'cp {} {}.out' <list",
        )
        .exits(0);
        for name in names {
            assert_eq!(site.read(OsStr::from_bytes(&[b"d/", name, b".out"].concat())), name);
        }
    });
}

#[test]
fn the_executable_bit_and_the_time_survive_both_ways() {
    everywhere(|site| {
        let time = SystemTime::UNIX_EPOCH + Duration::new(1_000_000_000, 123_456_789);
        let files = [("small", 10, 0o755), ("large", 100_000, 0o755), ("plain", 100_000, 0o644)];
        for (name, size, mode) in files {
            site.save(name, noise(size, 1));
            fs::set_permissions(site.path(name), Permissions::from_mode(mode)).unwrap();
            File::open(site.path(name)).unwrap().set_modified(time).unwrap();
        }
        site.shell("cluster submit --in {} --out in/{} -c 'cp -p {} in/' small large plain")
            .exits(0);
        site.shell(
            "cluster submit --shared small --shared large --shared plain --out shared/{} \
                 -c 'cp -p {} shared/' small large plain",
        )
        .exits(0);
        for folder in ["in", "shared"] {
            for (name, _, mode) in files {
                let copy = fs::metadata(site.path(folder).join(name)).unwrap();
                assert_eq!(copy.modified().unwrap(), time, "{folder}/{name}");
                assert_eq!(copy.mode() & 0o100, mode & 0o100, "{folder}/{name}");
            }
        }
    });
}

#[test]
fn a_folder_travels_whole_and_is_merged_on_return() {
    everywhere(|site| {
        site.save("a/deep/er/file", "a");
        site.save("b/file", noise(50_000, 1));
        site.save("out/older", "kept");
        fs::create_dir(site.path("a/empty")).unwrap();
        symlink("deep/er/file", site.path("a/link")).unwrap();
        site.shell("cluster submit --in {} --out out/ -c 'cp -r {} out/' a b").exits(0);
        assert_eq!(site.list("out"), ["a", "b", "older"]);
        assert_eq!(site.list("out/a"), ["deep", "empty", "link"]);
        assert_eq!(site.read("out/a/link"), b"a");
        assert!(site.read("out/b/file") == noise(50_000, 1));
    });
}

#[test]
fn outputs_named_after_an_absolute_or_climbing_item_return_beside_it() {
    everywhere(|site| {
        site.save("far/x.in", "far");
        site.save("up/x.in", "up");
        site.shell(
            "mkdir here; cd here; cluster submit --in {} --out {.}.out \
                 -c 'case {} in /*|../*) exit 1;; esac; tr a-z A-Z <{} >{.}.out' \
                 $(dirname $PWD)/far/x.in ../up/x.in",
        )
        .exits(0);
        assert_eq!(site.read("far/x.out"), b"FAR");
        assert_eq!(site.read("up/x.out"), b"UP");
        assert!(site.list("here").is_empty());
    });
}

#[test]
fn another_outside_path_goes_by_its_last_part_with_a_notice_if_spelt_out() {
    let site = Sandbox::new();
    site.save("models/m.bin", "model");
    site.shell(
        "mkdir here; cd here; cluster submit --shared ../models/m.bin \
             --out ../results/{}.out -c 'cat m.bin >{}.out; : ../models/m.bin' a",
    )
    .exits(0)
    .says("names ../models/m.bin");
    assert_eq!(site.read("results/a.out"), b"model");
}

#[test]
fn a_glob_brings_back_what_matches_but_not_untouched_inputs() {
    everywhere(|site| {
        site.save("a.txt", "a");
        site.shell(
            "cluster submit --in {} --out '*.txt' --out 'logs/**/*.log' \
                 -c 'mkdir -p logs/x; touch 1.txt 2.txt other logs/x/y.log logs/z; : {}' a.txt",
        )
        .exits(0);
        assert_eq!(site.list("."), ["1.txt", "2.txt", "a.txt", "logs"]);
        assert_eq!(site.list("logs"), ["x"]);
        assert_eq!(site.list("logs/x"), ["y.log"]);
    });
}

#[test]
fn a_task_sees_only_its_inputs_and_changes_only_its_copy() {
    everywhere(|site| {
        site.save("declared", noise(100_000, 1));
        site.save("undeclared", "");
        let ran = site
            .shell(
                "cluster submit -k -j1 --in declared \
                 -c 'ls; wc -c <declared; echo {} >>declared; test $PWD = $CLUSTER_SCRATCH' 1 2",
            )
            .exits(0);
        assert_eq!(ran.stdout, "declared\n100000\n".repeat(2));
        assert!(ran.stderr.contains("discarded"), "{}", ran.stderr);
        assert!(site.read("declared") == noise(100_000, 1));
    });
}

#[test]
fn a_shared_file_is_read_only_and_heals_if_a_task_changes_it_anyway() {
    everywhere(|site| {
        site.save("model", noise(100_000, 1));
        let submit = "cluster submit --shared model \
                      -c 'stat -c %a model; wc -c <model; chmod u+w model; echo {} >>model' x";
        for _ in 0..3 {
            assert_eq!(site.shell(submit).exits(0).stdout, "444\n100000\n");
        }
        assert!(site.read("model") == noise(100_000, 1));
    });
}

#[test]
fn replacing_an_input_needs_in_place_and_keeps_its_permissions() {
    everywhere(|site| {
        site.save("a.txt", "quiet");
        fs::set_permissions(site.path("a.txt"), Permissions::from_mode(0o600)).unwrap();
        let shout = "-c 'sed -i s/quiet/LOUD/ {}' a.txt";
        site.shell(&format!("cluster submit --in {{}} --out {{}} {shout}"))
            .exits(2)
            .says("--in-place");
        for output in ["{.}.txt", "'*.txt'"] {
            site.shell(&format!("cluster submit --in {{}} --out {output} {shout}"))
                .exits(1)
                .says("a.txt")
                .says("--in-place");
        }
        assert_eq!(site.read("a.txt"), b"quiet");
        site.shell(&format!("cluster submit --in-place --in {{}} --out {{}} {shout}")).exits(0);
        assert_eq!(site.read("a.txt"), b"LOUD");
        assert_eq!(fs::metadata(site.path("a.txt")).unwrap().mode() & 0o777, 0o600);
    });
}

#[test]
fn an_output_replaces_no_input_of_a_much_later_task() {
    for last in ["first.bak", "."] {
        let site = Sandbox::with_slots(2);
        site.save("d/first", "first");
        site.save("d/first.bak", "precious");
        (0..3000).for_each(|number| site.save(format!("between/{number}"), ""));
        let command = "-c 'cp {} {}.bak' --halt now,fail=1";
        site.shell(&format!(
            "cluster submit --in {{}} --out {{}}.bak {command} d/first between/* d/{last}"
        ))
        .exits(1)
        .says("d/first.bak: it is an input");
        assert_eq!(site.read("d/first.bak"), b"precious");
    }
}

#[test]
fn a_streamed_item_fails_if_the_job_has_written_its_input() {
    let site = Sandbox::new();
    site.save("a", "a");
    site.shell(
        "(echo a; until [ -e a.bak ]; do sleep .02; done; echo a.bak) | \
             cluster submit --in {} --out {}.bak -c 'cp {} {}.bak'",
    )
    .exits(1)
    .says("a.bak: task 1 has written it");
    assert_eq!(site.list("."), ["a", "a.bak"]);
}

#[test]
fn an_output_cannot_share_its_name_on_the_node_with_another_path() {
    let site = Sandbox::new();
    site.save("here/a", "a");
    let submit = |options: &str| site.shell(&format!("cd here; cluster submit {options} a"));
    for (paths, expected) in [
        ("--in {} --out ../res/{}", "the output ../res/a is also called a"),
        ("--shared a --out ../res/{}", "the output ../res/a is also called a"),
        ("--out ../A/{} --out ../B/{}", "../A/a and ../B/a have one name"),
        ("--out '../A/*' --out '../B/*'", "../A/* and ../B/* have one name"),
    ] {
        submit(&format!("{paths} -c 'touch {{}}'")).exits(1).says(expected);
    }
    assert_eq!(site.list("."), ["here"]);
    submit("--in {} --out ../res/ -c 'tr a b <{} >res/{}'").exits(0);
    submit("--in-place --in {} --out $PWD/{} -c 'sed -i s/a/c/ {}'").exits(0);
    assert_eq!([site.contents("res/a"), site.contents("here/a")], ["b", "c"]);
}

#[test]
fn the_summary_says_when_new_files_were_discarded() {
    let site = Sandbox::new();
    site.save("a", "a");
    site.shell("cluster submit --in {} -c 'cp {} {}.copy' a").exits(0).says("discarded");
    assert_eq!(site.list("."), ["a"]);
}

#[test]
fn a_thousand_tasks_each_bring_an_executable_and_run_it() {
    let site = Sandbox::new();
    for number in 0..1000 {
        let name = format!("bin/{number}");
        site.save(&name, format!("#!/bin/sh\necho {number}\n"));
        fs::set_permissions(site.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    let ran = site.shell("seq 0 999 | cluster submit -k -j 16 --in bin/{} -c 'bin/{}'").exits(0);
    assert_eq!(ran.stdout, (0..1000).map(|number| format!("{number}\n")).collect::<String>());
}
