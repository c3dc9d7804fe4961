//! Shutting members out, and the log of who did what.

use super::*;

#[test]
fn revoked_agent_is_cut_off_and_its_task_moves() {
    // So long that only the revocation can move the task.
    let mut fleet = Fleet::with_options("--agent-timeout 1h");
    let (token, host) = (token(&fleet, "--role agent --uses 2"), Sandbox::new());
    let line = format!("agent --join {token} --name doomed --slots 1");
    let agent = host.begin(&line);
    let submit = fleet.begin(&format!("submit -c {GATED} a"));
    let first = fleet.await_starts(1).remove(0);
    fleet.add_agent("heir", "--slots 1");

    fleet.exits(0, "revoke doomed").says("cluster token revoke");
    assert!(fleet.node_named("doomed").is_null());
    ended(agent, 3).says("doomed was revoked");
    eventually("its task is dead", || !is_alive(first.pid));
    assert_eq!(fleet.await_starts(2)[1].node, "heir");
    fleet.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\n");
    host.exits(3, &line).says("doomed was revoked");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn revocation_ends_open_streams_and_outlasts_a_crash_and_a_new_store() {
    let mut fleet = Fleet::on_sqlite("");
    let [ada, bob] = ["ada", "bob"].map(|name| Member::join(&fleet, "user", name));
    let mut health = tonic_health::pb::health_client::HealthClient::new(ada.connect().await);
    let request = tonic_health::pb::HealthCheckRequest::default();
    let mut stream = health.watch(request.clone()).await.unwrap().into_inner();
    stream.message().await.unwrap();

    fleet.prints("revoke ada");
    assert!(health.check(request).await.is_err());
    assert!(stream.message().await.is_err());
    fleet.restart_coordinator(Signal::KILL);
    assert_eq!(identity(&fleet, "ada")["state"], "revoked");
    ada.exits(3, "status").says("ada was revoked");

    fleet.stop_coordinator(Signal::KILL);
    fs::remove_dir_all(fleet.home().join("coordinator/store")).unwrap();
    fleet.start_coordinator();
    ada.exits(3, "status").says("ada was revoked");
    bob.prints("status");
    assert_eq!(identity(&fleet, "bob")["state"], "valid");
}

#[test]
fn revoked_admin_loses_its_tokens_and_its_name_is_free() {
    let head = Head::start("");
    let eve = Member::join(&head, "admin", "eve");
    let spare = token(&eve, "--role admin");
    head.prints("revoke eve");
    eve.exits(3, &format!("join {spare} --name eve")).says("revoked");
    head.exits(2, "revoke eve").says("no unrevoked identity");
    head.exits(2, "revoke root").says("cannot revoke itself");

    Member::join(&head, "user", "eve").prints("status");
    eve.exits(3, "status").says("eve was revoked");
}

#[test]
fn log_says_who_enrolled_submitted_and_revoked() {
    let head = Head::start("");
    let ada = Member::join(&head, "user", "ada");
    ada.prints("submit --detach -c true x");
    head.prints("revoke ada");
    let record = identity(&head, "ada");
    assert_eq!((&record["invited_by"], &record["revoked_by"]), (&"root".into(), &"root".into()));
    let (id, log) = (record["token"].as_str().unwrap(), head.coordinator.stderr());
    for line in [
        &format!("token {id} made by root: role user, uses 1"),
        "user ada enrolled from 127.0.0.1:",
        &format!("with token {id}, made by root"),
        "job 1 submitted by ada",
        "user ada revoked by root",
    ] {
        assert!(log.contains(line), "`{line}` is not in:\n{log}");
    }
}
