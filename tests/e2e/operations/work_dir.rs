//! `--work-dir` for a system unit, whose user is not the caller.

use super::machine::boot;

#[test]
#[ignore = "needs root"]
fn a_missing_work_dir_is_made_for_the_units_user_and_one_that_exists_keeps_its_owner() {
    let [head] = boot(["head"]);
    head.prints("cluster init --address 127.0.0.1:7447; cluster service start coordinator");
    head.prints("mkdir -m 755 /var/lib/roots");
    let start = "cluster service start agent -- --work-dir";
    head.exits(1, &format!("{start} /var/lib/roots")).says("for --work-dir: Permission denied");
    assert_eq!(head.prints("stat -c %U /var/lib/roots"), "root");

    head.prints(&format!("{start} /var/lib/disk/work"));
    head.prints("cluster submit --out {} -c 'pwd >{}' place");
    assert!(head.prints("cat place").starts_with("/var/lib/disk/work/cluster-agent-"));
}
