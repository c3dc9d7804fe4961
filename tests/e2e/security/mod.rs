//! Who gets into a fleet and what they may do there, against the test's own coordinator.

mod api;
mod bad_agents;
mod certificates;
mod limits;
mod ownership;
mod revocation;
mod roles;
mod tokens;

use std::{fs, ops::Deref, path::PathBuf};

use cluster_proto::{
    pb::{self, identities_client::IdentitiesClient},
    tls::Credentials,
    transport::Dialer,
};
use serde_json::Value;
use tonic::{Code, Status, transport::Channel};

use crate::harness::*;

/// Another host's home, which has joined a fleet.
struct Member {
    sandbox: Sandbox,
    identity: PathBuf,
}

impl Member {
    fn join(admin: &Sandbox, role: &str, name: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.prints(&format!("join {} --name {name}", token(admin, &format!("--role {role}"))));
        let identity = match role {
            "agent" => sandbox.local_dir().with_file_name("agents").join(name).join("identity"),
            _ => sandbox.home().join("identity"),
        };
        Self { sandbox, identity }
    }

    async fn connect(&self) -> Channel {
        Dialer::tls(self.identity.clone()).connect().await.unwrap()
    }

    fn credentials(&self) -> Credentials {
        Credentials::load(&self.identity).unwrap()
    }
}

impl Deref for Member {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// A fleet whose `init` has options of its own, and whose admin is named `root`.
struct Head {
    coordinator: Process,
    port: Port,
    sandbox: Sandbox,
}

impl Head {
    fn start(init_options: &str) -> Self {
        let (sandbox, port) = (Sandbox::new(), Port::reserve());
        sandbox.prints(&format!("init --name root --address {} {init_options}", port.address()));
        let coordinator = sandbox.begin("coordinator");
        port.await_listener();
        Self { coordinator, port, sandbox }
    }
}

impl Deref for Head {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

fn token(admin: &Sandbox, options: &str) -> String {
    admin.prints(&format!("token create {options}")).trim().to_owned()
}

/// What `certs` says of the newest identity with this name.
fn identity(admin: &Sandbox, name: &str) -> Value {
    admin.listed("certs").into_iter().rfind(|identity| identity["name"] == name).unwrap_or_default()
}

async fn connect_as_admin(admin: &Sandbox) -> Channel {
    Dialer::tls(admin.home().join("identity")).connect().await.unwrap()
}

async fn connect_as_stranger(admin: &Sandbox) -> Channel {
    let known = Credentials::load(&admin.home().join("identity")).unwrap();
    Dialer::stranger(known.address().clone(), known.authority()).connect().await.unwrap()
}

async fn enrol(
    admin: &Sandbox,
    request: pb::EnrolRequest,
) -> Result<pb::IssuedCertificate, Status> {
    let mut identities = IdentitiesClient::new(connect_as_stranger(admin).await);
    identities.enrol(request).await.map(tonic::Response::into_inner)
}

fn code<T>(outcome: Result<T, Status>) -> Code {
    outcome.err().map_or(Code::Ok, |status| status.code())
}

fn files_under(dir: PathBuf) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(path) } else { vec![path] }).collect()
}
