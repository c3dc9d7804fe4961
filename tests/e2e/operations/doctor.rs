//! `cluster doctor` finds each fault, and gives a remedy.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::Value;

use crate::harness::*;

/// The one fault that `doctor` must find, and its remedy.
#[track_caller]
fn fault(process: Process, code: i32, check: &str) -> String {
    let report = ended(process, code).stdout;
    let findings = report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let faults: Vec<_> = findings.filter(|finding| finding["verdict"] == "fault").collect();
    assert!(faults.len() == 1 && faults[0]["check"] == check, "{report}");
    format!("{} {}", faults[0]["detail"], faults[0]["remedy"].as_str().unwrap())
}

#[test]
fn a_sound_host_passes_every_check() {
    assert!(Sandbox::new().prints("doctor").contains("the local cluster answers"));

    let fleet = Fleet::with_options("");
    assert!(fleet.prints("doctor").contains("none, so jobs wait"));
    let (node, token) = (Sandbox::new(), fleet.prints("token create --role agent"));
    let _agent = node.begin(&format!("agent --name node1 --join {token}"));
    fleet.await_node("node1");
    for host in [&fleet, &node] {
        let findings = host.listed("doctor");
        for check in ["identity", "expiry", "reach", "clock", "versions", "disk", "systemd"] {
            assert!(
                findings.iter().any(|finding| finding["check"] == check),
                "no check of {check}"
            );
        }
    }
}

#[test]
fn faults_of_identity_settings_and_reach_each_get_a_remedy() {
    let mut fleet = Fleet::with_options("");
    let user = Sandbox::new();
    user.prints(&format!("join --name ada {}", fleet.prints("token create --role user")));
    let doctor = || user.begin("doctor --json");

    let key = user.home().join("identity/identity.pem");
    fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(fault(doctor(), 1, "identity").contains("chmod 600"));
    fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();

    fs::write(user.home().join("config.toml"), "[agent]\nslots = 'many'").unwrap();
    assert!(fault(doctor(), 1, "settings").contains("config.toml:2"));
    fs::remove_file(user.home().join("config.toml")).unwrap();

    fleet.prints("revoke ada");
    assert!(fault(doctor(), 3, "reach").contains("revoked"));
    fleet.stop_coordinator(Signal::TERM);
    assert!(fault(doctor(), 3, "reach").contains("cluster service start coordinator"));
    fs::write(&key, "damaged").unwrap();
    assert!(fault(doctor(), 1, "identity").contains("cluster join"));
}

#[test]
fn an_expired_certificate_that_cannot_be_renewed_is_a_fault() {
    let (admin, port) = (Sandbox::new(), Port::reserve());
    admin.prints(&format!("init --address {} --cert-lifetime 3s", port.address()));
    eventually("it has expired", || admin.exits(3, "doctor").stdout.contains("expired at"));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_a_fault() {
    let (fleet, user) = (Fleet::with_options(""), Sandbox::new());
    let token = fleet.prints("token create --role user");
    let script = format!(
        "mkdir small; CLUSTER_HOME=$PWD/small/home unshare --mount sh -ec '
         mount -t tmpfs -o size=1m small small; cluster join --name ada {token}
         cluster doctor --json'"
    );
    assert!(fault(user.shell(&script), 1, "disk").contains("free some space"));
}
