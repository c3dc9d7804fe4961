//! Creating a fleet, and joining it with a token.

use std::os::unix::fs::PermissionsExt;

use cluster_proto::{
    identity::Role,
    tls::{Token, generate_key},
};
use rcgen::{CertificateParams, KeyPair};

use super::*;

pub(super) fn application(
    token: &str,
    name: &str,
    key: &KeyPair,
    params: &CertificateParams,
) -> pb::EnrolRequest {
    let certificate_request = params.serialize_request(key).unwrap().der().to_vec().into();
    pb::EnrolRequest {
        temporary: false,
        token: token.to_owned(),
        name: name.to_owned(),
        accept_suffix: false,
        certificate_request,
    }
}

#[test]
fn token_counts_its_uses_across_a_crash() {
    let mut fleet = Fleet::with_options("");
    let token = token(&fleet, "--role user --uses 2");
    Sandbox::new().prints(&format!("join {token} --name ada"));
    assert_eq!(fleet.listed("token list")[0]["used"], 1);
    fleet.restart_coordinator(Signal::KILL);
    Sandbox::new().prints(&format!("join {token} --name bob"));
    Sandbox::new().exits(3, &format!("join {token} --name eve")).says("used up").says("hint:");
    assert!(fleet.listed("token list").is_empty());
    assert_eq!(identity(&fleet, "bob")["role"], "user");
    assert!(identity(&fleet, "eve").is_null());
}

#[test]
fn expired_revoked_and_mistyped_tokens_admit_nobody() {
    let (fleet, host) = (Fleet::with_options(""), Sandbox::new());
    let expired = token(&fleet, "--role user --ttl 1ms");
    eventually("the token expires", || fleet.listed("token list").is_empty());
    host.exits(3, &format!("join {expired}")).says("the token expired at");

    let revoked = token(&fleet, "--role user");
    fleet.prints(&format!("token revoke {}", fleet.listed("token list")[0]["id"]));
    host.exits(3, &format!("join {revoked}")).says("revoked");
    host.exits(2, &format!("join {}", &revoked[..40])).says("cut short or mistyped");
    fleet.exits(2, "token revoke nothing").says("there is no token");
    assert_eq!(fleet.listed("certs").len(), 1);
    assert!(!Credentials::exists(&host.home().join("identity")));
}

#[test]
fn token_made_before_the_coordinator_runs_works_and_can_be_piped_from_a_saved_file() {
    let mut fleet = Fleet::on_sqlite("");
    fleet.stop_coordinator(Signal::TERM);
    let (token, host) = (token(&fleet, "--role user --uses 2"), Sandbox::new());
    host.exits(3, &format!("join {token}")).says("cannot reach the coordinator");
    fleet.start_coordinator();
    let saved = format!("\u{feff}{token}\r\n");
    for bytes in [saved.encode_utf16().flat_map(u16::to_le_bytes).collect(), saved.into_bytes()] {
        host.save("token", bytes);
        ended(host.shell("cluster join - --name ada <token"), 0).says("as the user ada");
    }
    assert_eq!(fleet.listed("token list")[0]["used"], 1, "joining again spends nothing");
}

#[test]
fn names_stay_unique_and_a_home_keeps_its_identity_unless_forced() {
    let fleet = Fleet::with_options("");
    let (ada, other) = (Member::join(&fleet, "user", "ada"), Sandbox::new());
    let token = token(&fleet, "--role admin --uses 5");
    other.exits(3, &format!("join {token} --name ada")).says("the name ada is taken");
    ended(other.shell(&format!("USER=ada cluster join {token}")), 0).says("as the admin ada-");

    ada.exits(2, &format!("join {token}")).says("already holds the user ada").says("--force");
    ada.prints(&format!("join {token} --force --name boss"));
    assert_eq!(identity(&ada, "boss")["role"], "admin");
    fleet.exits(2, "init --address head").says("already belongs to a fleet");
}

#[tokio::test]
async fn role_comes_from_the_record_and_a_repeated_enrolment_spends_nothing() {
    let fleet = Fleet::with_options("");
    let (token, key) = (token(&fleet, "--role agent"), generate_key().unwrap());
    let request = application(&token, "node", &key, &CertificateParams::default());

    let known: Token = token.parse().unwrap();
    let invented =
        Token::generate(Role::Admin, known.authority(), known.address().clone()).unwrap();
    for (wrong, expected) in [
        (
            pb::EnrolRequest { token: invented.to_string(), ..request.clone() },
            Code::Unauthenticated,
        ),
        (pb::EnrolRequest { token: String::new(), ..request.clone() }, Code::Unauthenticated),
        (pb::EnrolRequest { name: "../x\n".to_owned(), ..request.clone() }, Code::InvalidArgument),
        (
            pb::EnrolRequest { certificate_request: "junk".into(), ..request.clone() },
            Code::InvalidArgument,
        ),
    ] {
        assert_eq!(code(enrol(&fleet, wrong).await), expected);
    }
    enrol(&fleet, request.clone()).await.unwrap();
    enrol(&fleet, request).await.unwrap();
    assert_eq!(fleet.listed("certs").len(), 2);
    assert_eq!(identity(&fleet, "node")["role"], "agent");
}

#[test]
fn keys_are_private_and_stay_home_and_no_token_is_kept_or_logged() {
    let (admin, host, port) = (Sandbox::new(), Sandbox::new(), Port::reserve());
    ended(admin.shell(&format!("umask 0; cluster init --address {}", port.address())), 0);
    let coordinator = admin.shell("umask 0; exec cluster coordinator");
    port.await_listener();
    let token = token(&admin, "--role user --uses 2");
    ended(host.shell(&format!("umask 0; cluster join {token} --name ada")), 0);

    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    let holds = |path: &PathBuf, bytes: &[u8]| {
        memchr::memmem::find(&fs::read(path).unwrap(), bytes).is_some()
    };
    let mut keys = 0;
    for home in [admin.home(), host.home()] {
        assert_eq!(mode(&home), 0o700);
        for path in files_under(home).iter().filter(|path| holds(path, b"PRIVATE KEY")) {
            assert_eq!(mode(path), 0o600, "{}", path.display());
            keys += 1;
        }
    }
    assert_eq!(keys, 3, "the authority's, the admin's and ada's");

    let kept = files_under(admin.home());
    assert!(kept.iter().any(|path| holds(path, &token.parse::<Token>().unwrap().hash().0)));
    assert!(!kept.iter().any(|path| holds(path, token.as_bytes())));
    assert!(!coordinator.stderr().contains(&token));
}
