//! Other programs' view of the coordinator.

use super::*;

#[test]
#[ignore = "needs openssl"]
fn openssl_verifies_the_coordinator_and_gets_only_tls_1_3() {
    let head = Head::start("");
    let connect = |options: &str| {
        head.shell(&format!(
            "cd $CLUSTER_HOME/identity; openssl s_client -connect {} -alpn h2 -CAfile authority.pem \
             -cert identity.pem -verify_ip 127.0.0.1 -verify_return_error {options}",
            head.port.address()
        ))
    };
    let session = ended(connect(""), 0).stdout;
    for line in ["New, TLSv1.3", "ALPN protocol: h2", "Verification: OK", "OU = coordinator"] {
        assert!(session.replace("OU=", "OU = ").contains(line), "`{line}` is not in:\n{session}");
    }
    ended(connect("-tls1_2"), 1).says("alert protocol version");
}

#[test]
#[ignore = "needs protoc and gRPC for Python"]
fn generated_python_client_submits_a_job() {
    let fleet = Fleet::with_agents(&[1]);
    let (ada, source) = (Member::join(&fleet, "user", "ada"), env!("CARGO_MANIFEST_DIR"));
    let generate = format!(
        "protoc -I '{source}/proto/proto' --python_out=. --grpc_out=. \
         --plugin=protoc-gen-grpc=/usr/bin/grpc_python_plugin '{source}'/proto/proto/cluster/v1/*.proto"
    );
    ended(ada.shell(&generate), 0);
    let submit = |commands: &str| {
        ada.shell(&format!(
            "PYTHONPATH=. /usr/bin/python3 '{source}/examples/api/submit.py' {commands}"
        ))
    };
    assert_eq!(
        ended(submit("'echo one' 'seq 10000'"), 0).stdout,
        format!("one\n{}", numbers(10_000))
    );
    assert_eq!(fleet.job("1")["owner"], "ada");
    ended(submit("'echo oops >&2; exit 7'"), 1).says("oops").says("task 1");
}
