//! The Debian package, installed on a machine of its own.

use super::machine::boot;

#[test]
#[ignore = "needs root"]
fn the_package_runs_a_fleet_and_lives_beside_graphviz() {
    let [head] = boot(["head"]);
    let build = "DPKG_DEB_COMPRESSOR_TYPE=none checkout/deploy/debian/build bin/cluster .";
    head.prints(&format!("mv $({build}) ours.deb; rm -r bin checkout"));
    head.prints("rm -f /etc/dpkg/dpkg.cfg.d/* /usr/bin/cluster /var/lib/man-db/auto-update; dpkg -i ours.deb");

    let maintainer = head.prints("dpkg-deb --field ours.deb Maintainer");
    assert_eq!(maintainer, "The cluster project <nobody@cluster.invalid>");
    let changelog =
        head.prints("cd /usr/share/doc/cluster-batch; test -s copyright; zcat changelog.gz");
    assert!(changelog.starts_with("cluster-batch (") && changelog.contains(&maintainer));
    assert_eq!(head.prints("dpkg --verify cluster-batch"), "");
    assert!(head.prints("man cluster-batch; man cluster submit").contains("--retries"));
    head.prints(". /usr/share/bash-completion/completions/cluster; complete -p cluster");
    let verified = head.exits(0, "systemd-analyze verify /lib/systemd/system/cluster-*.service");
    assert_eq!(verified.stderr, "");

    head.prints("cluster init --address 127.0.0.1:7447");
    head.prints("cluster service start coordinator; cluster service start agent -- --slots 1");
    assert_eq!(head.prints("echo id -un | cluster submit"), "cluster");
    head.prints("cluster service stop agent; systemctl enable --now cluster-agent");
    assert_eq!(head.prints("echo id -un | cluster submit"), "cluster");
    head.prints("dpkg --remove cluster-batch; test ! -L /usr/bin/cluster");
    assert_eq!(head.prints("systemctl list-units --no-legend 'cluster-*'"), "");

    // A stand-in with the two files that graphviz has under our name.
    head.prints(
        "mkdir -p other/DEBIAN other/usr/bin other/usr/share/man/man1
         echo graphviz | tee other/usr/bin/cluster >other/usr/share/man/man1/cluster.1.gz
         printf '%s\n' 'Package: graphviz' 'Version: 1' 'Architecture: all' >other/DEBIAN/control
         dpkg-deb --build other; dpkg -i other.deb",
    );
    assert!(head.prints("dpkg -i ours.deb").contains("run this one as cluster-batch"));
    head.prints("cluster-batch --version; dpkg --remove cluster-batch");
    assert_eq!(head.prints("cat /usr/bin/cluster"), "graphviz");
}
