//! Which certificates each end accepts, and how they are renewed.

use std::sync::Arc;

use cluster_proto::{
    identity::Role,
    tls::{self, COORDINATOR_NAME, Certificate, generate_key},
    transport::DialError,
};
use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer};
use rustls::{
    ClientConfig, NamedGroup, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{roles::call_with_empty_message, tokens::application, *};

#[tokio::test]
async fn certificate_of_another_cluster_is_refused_and_so_is_its_coordinator() {
    let (ours, theirs) = (Head::start(""), Head::start(""));
    let visitor = Member::join(&theirs, "admin", "visitor");
    fs::write(visitor.identity.join("address"), ours.port.address().to_string()).unwrap();
    visitor.exits(3, "status").says("belongs to another cluster");

    // Now it trusts our coordinator, so the refusal is the coordinator's.
    fs::copy(ours.home().join("identity/authority.pem"), visitor.identity.join("authority.pem"))
        .unwrap();
    visitor.exits(3, "status").says("does not accept the certificate of visitor");
    let request = application(
        &token(&theirs, "--role admin"),
        "visitor",
        &generate_key().unwrap(),
        &Default::default(),
    );
    assert_eq!(code(enrol(&ours, request).await), Code::Unauthenticated);
    assert_eq!(ours.listed("certs").len(), 1);
}

#[tokio::test]
async fn no_member_can_pose_as_the_coordinator_whatever_it_asks_to_have_signed() {
    let head = Head::start("");
    let mut wish = CertificateParams::new([COORDINATOR_NAME.to_owned()]).unwrap();
    wish.distinguished_name.push(DnType::OrganizationalUnitName, "coordinator");
    wish.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let mut to_be_authority = wish.clone();
    to_be_authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = generate_key().unwrap();
    let request = application(&token(&head, "--role admin"), "coordinator", &key, &to_be_authority);
    let issued = enrol(&head, request).await.unwrap();
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let (own, authority) = (der(&issued.certificate_pem), der(&issued.authority_pem));
    assert_eq!(Certificate::parse(&own).unwrap().role, Role::Admin);

    let home_made = wish.signed_by(&key, &Issuer::from_ca_cert_der(&own, &key).unwrap()).unwrap();
    let victim = Member::join(&head, "user", "victim");
    for chain in [vec![own.clone(), authority.clone()], vec![home_made.into(), own, authority]] {
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::try_from(key.serialize_der()).unwrap())
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        fs::write(victim.identity.join("address"), listener.local_addr().unwrap().to_string())
            .unwrap();
        let posing = async {
            TlsAcceptor::from(Arc::new(config)).accept(listener.accept().await?.0).await.map(drop)
        };
        let dialer = Dialer::tls(victim.identity.clone());
        let (handshake, dialled) = tokio::join!(posing, dialer.connect());
        assert!(handshake.is_err());
        assert!(
            matches!(
                dialled,
                Err(DialError::NotCoordinator { .. } | DialError::WrongCluster { .. })
            ),
            "{dialled:?}"
        );
    }
}

#[test]
fn certificates_renew_while_a_task_runs_undisturbed() {
    let head = Head::start("--cert-lifetime 3s");
    let _agent = head.begin("agent --name node --slots 1");
    let submit = head.begin(&format!("submit -c {GATED} a"));
    head.await_starts(1);
    let dir = head.local_dir().with_file_name("agents").join("node/identity");
    let certificate = || Credentials::load(&dir).unwrap().certificate().clone();
    let first = certificate();
    eventually("a later certificate outlives the first", || certificate().issued > first.expires);

    head.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\n");
    assert_eq!(head.starts().len(), 1);
    assert_eq!(certificate().key, first.key);
    let listed: Timestamp = identity(&head, "node")["expires"].as_str().unwrap().parse().unwrap();
    assert!(listed > first.expires);
}

#[tokio::test]
async fn expired_certificate_is_good_only_for_renewing() {
    let head = Head::start("--cert-lifetime 3s");
    let ada = Member::join(&head, "user", "ada");
    eventually("ada's certificate expires", || identity(&head, "ada")["state"] == "expired");

    let channel = connect_without_renewing(&ada).await;
    let list = async || code(call_with_empty_message(&channel, "cluster.v1.Jobs/ListJobs").await);
    assert_eq!(list().await, Code::Unauthenticated);
    IdentitiesClient::new(channel.clone()).renew(pb::RenewRequest {}).await.unwrap();
    assert_eq!(list().await, Code::Ok);

    let expired = ada.credentials().expiry();
    ada.prints("status");
    assert!(ada.credentials().expiry() > expired);
}

#[test]
fn lapsed_admin_gets_back_in_through_the_authoritys_own_home() {
    let head = Head::start("--cert-lifetime 3s --cert-grace 0");
    let expiry = Credentials::load(&head.home().join("identity")).unwrap().expiry();
    eventually("the certificate lapses", || Timestamp::now() > expiry);
    head.exits(3, "status").says("too long ago to be renewed");

    let Head { coordinator, port, sandbox } = head;
    drop(coordinator);
    let terms = sandbox.home().join("coordinator/authority/terms.toml");
    let longer = fs::read_to_string(&terms)
        .unwrap()
        .replace("lifetime-seconds = 3", "lifetime-seconds = 3600");
    fs::write(terms, longer).unwrap();
    let token = token(&sandbox, "--role admin");
    let _coordinator = sandbox.begin("coordinator");
    port.await_listener();
    sandbox.prints(&format!("join {token} --name root"));
    let states: Vec<Value> =
        sandbox.listed("certs").iter().map(|row| row["state"].clone()).collect();
    assert_eq!(states, ["revoked", "valid"]);
}

#[tokio::test]
async fn key_exchange_is_the_hybrid_or_with_a_peer_that_lacks_it_p384() {
    let head = Head::start("");
    let own = Credentials::load(&head.home().join("identity")).unwrap();
    let todays = tls::client_config(own.authority(), Some(&own)).unwrap();

    let mut provider = Arc::unwrap_or_clone(tls::provider());
    provider.kx_groups.retain(|group| group.name() != NamedGroup::X25519MLKEM768);
    let mut roots = RootCertStore::empty();
    let authority = CertificateDer::from_pem_file(head.home().join("identity/authority.pem"));
    roots.add(authority.unwrap()).unwrap();
    let older = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();

    for (config, expected) in [(todays, NamedGroup::X25519MLKEM768), (older, NamedGroup::secp384r1)]
    {
        let tcp = TcpStream::connect(head.port.address()).await.unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        let stream = connector.connect(COORDINATOR_NAME.try_into().unwrap(), tcp).await.unwrap();
        assert_eq!(stream.get_ref().1.negotiated_key_exchange_group().unwrap().name(), expected);
    }
}

async fn connect_without_renewing(member: &Member) -> Channel {
    let own = member.credentials();
    let config = Arc::new(tls::client_config(own.authority(), Some(&own)).unwrap());
    let address = own.address().to_string();
    let connector = tower::service_fn(move |_| {
        let (connector, address) = (TlsConnector::from(config.clone()), address.clone());
        async move {
            let stream = connector
                .connect(COORDINATOR_NAME.try_into().unwrap(), TcpStream::connect(address).await?);
            stream.await.map(hyper_util::rt::TokioIo::new)
        }
    });
    Channel::from_static("http://coordinator").connect_with_connector(connector).await.unwrap()
}
