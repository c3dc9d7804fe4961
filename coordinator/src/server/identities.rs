//! The `Identities` service, which keeps the store, the known keys and the log in step.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use cluster_proto::{
    identity::{Role, parse_name},
    pb::{self, identities_server::Identities},
    tls::{Certificate, PublicKey, Token},
};
use jiff::Timestamp;
use rcgen::{CertificateSigningRequestParams, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use tokio::{sync::Mutex, task::spawn_blocking};
use tonic::{Code, Request, Response, Status};

use super::{
    access::Peer,
    known_keys::{ConnectionPermit, KnownKeys},
};
use crate::{
    Handle,
    authority::{
        Authority,
        registry::{Application, Enrolment},
    },
    driver::{Command, MemberCommand, Reply as DriverReply},
    store::Member,
};

type Reply<T> = Result<Response<T>, Status>;

/// A member that has left keeps its connection for this long, to hear that it has.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Membership {
    handle: Handle,
    authority: Arc<Authority>,
    known_keys: Arc<KnownKeys>,
    /// Held while the list of revoked keys is written, so that an older list cannot win.
    saving: Arc<Mutex<()>>,
}

impl Membership {
    pub async fn load(handle: Handle, authority: Arc<Authority>) -> anyhow::Result<Self> {
        let membership =
            Self { handle, authority, known_keys: Arc::default(), saving: Arc::default() };
        let known_keys = &membership.known_keys;
        let in_file = membership.authority.load_revoked()?;
        in_file.iter().for_each(|key| known_keys.revoke(*key));
        for (key, is_revoked) in membership.call(MemberCommand::Keys).await? {
            if is_revoked { known_keys.revoke(key) } else { known_keys.add(key) }
        }
        // Another coordinator may have revoked some, which this copy of the authority lacks.
        if known_keys.revoked().len() > in_file.len()
            && let Err(error) = membership.save_revoked().await
        {
            tracing::warn!("some revocations are in the store alone: {error}");
        }
        Ok(membership)
    }

    async fn save_revoked(&self) -> anyhow::Result<()> {
        let _saving = self.saving.lock().await;
        let (authority, keys) = (Arc::clone(&self.authority), self.known_keys.revoked());
        spawn_blocking(move || authority.save_revoked(&keys)).await?
    }

    /// A token names the authority's address. If that is one coordinator's own, it names the leader
    /// instead, since no other is known to be up.
    fn reachable(&self, token: Token) -> Token {
        let Some(term) = self.handle.term() else { return token };
        let (leadership, named) = (term.leadership().borrow().clone(), token.address().to_string());
        let is_one_host = leadership.coordinators.iter().any(|it| it.address == named);
        match leadership.leader.parse() {
            Ok(leader) if is_one_host => token.with_address(leader),
            _ => token,
        }
    }

    pub fn known_keys(&self) -> &Arc<KnownKeys> {
        &self.known_keys
    }

    /// Admits a connection whose certificate has been verified.
    pub async fn admit_connection(
        &self,
        certificate: &Certificate,
    ) -> anyhow::Result<ConnectionPermit> {
        let key = certificate.key;
        if !self.known_keys.is_current(key) && !certificate.is_temporary {
            let certificate = certificate.clone();
            match self.admit(move |reply| MemberCommand::Adopt(certificate, reply)).await {
                Err(taken) if taken.code() == Code::AlreadyExists => {
                    // So that its next handshake tells it to join again.
                    self.known_keys.revoke(key);
                    anyhow::bail!("another identity has its name");
                }
                adopted => drop(adopted?),
            }
        }
        self.known_keys.admit_connection(key)
    }

    async fn call<T>(
        &self,
        command: impl FnOnce(DriverReply<T>) -> MemberCommand,
    ) -> Result<T, Status> {
        self.handle.call(|reply| Command::Member(Arc::clone(&self.authority), command(reply))).await
    }

    async fn admit(
        &self,
        add: impl FnOnce(DriverReply<Enrolment>) -> MemberCommand + Send + 'static,
    ) -> Result<Member, Status> {
        let this = self.clone();
        // In a task of its own, it keeps the known keys in step even if the caller hangs up.
        let admitted = tokio::spawn(async move {
            let Enrolment { member, displaced } = this.call(add).await?;
            displaced.into_iter().for_each(|key| this.known_keys.revoke(key));
            if !member.is_revoked() {
                this.known_keys.add(member.key);
            }
            Ok(member)
        });
        admitted.await.map_err(internal)?
    }

    fn certify(&self, member: &Member) -> Reply<pb::IssuedCertificate> {
        let Member { key, record } = member;
        // It must not outlast the expiry that was stored, however long the commit has taken.
        let expires = Timestamp::from_microsecond(record.expires_unix_micros).map_err(internal)?;
        let from = Timestamp::now().min(expires - self.authority.terms().lifetime);
        let role = role(record.role)?;
        let issued = self.authority.certify(&record.name, role, record.temporary, key, from);
        issued.map(Response::new).map_err(internal)
    }

    async fn revoke_by(self, name: String, admin: String) -> Reply<pb::RevokeResponse> {
        let revoked = self.call(|reply| MemberCommand::Revoke { name, admin, reply });
        let (key, identity, live_token) = revoked.await?;
        if identity.temporary {
            self.known_keys.remove(key).cancel();
        } else {
            self.known_keys.revoke(key);
        }
        let role = role(identity.role)?;
        tracing::info!("{role} {} revoked by {}", identity.name, identity.revoked_by);
        if role == Role::Agent {
            self.handle.evict_node(identity.name.clone()).await;
        }
        let saved = self.save_revoked().await;
        saved.map_err(|error| internal(format!("it is revoked in the store alone: {error}")))?;
        Ok(Response::new(pb::RevokeResponse { identity: Some(identity), live_token }))
    }

    async fn let_leave(self, name: String) -> Reply<pb::LeaveResponse> {
        let admin = "(itself)".to_owned();
        let (key, identity, _) =
            self.call(|reply| MemberCommand::Revoke { name, admin, reply }).await?;
        let connections = self.known_keys.remove(key);
        if role(identity.role)? == Role::Agent {
            self.handle.evict_node(identity.name).await;
        }
        tokio::spawn(async move {
            tokio::time::sleep(TIME_TO_ANSWER).await;
            connections.cancel();
        });
        Ok(Response::new(pb::LeaveResponse {}))
    }
}

#[tonic::async_trait]
impl Identities for Membership {
    async fn enrol(&self, request: Request<pb::EnrolRequest>) -> Reply<pb::IssuedCertificate> {
        let from = *extension::<SocketAddr, _>(&request)?;
        let request = request.into_inner();
        let token = request.token.parse::<Token>().map_err(Status::unauthenticated)?.hash();
        let application = Application {
            token,
            name: parse_name(&request.name).map_err(Status::invalid_argument)?,
            key: requested_key(&request.certificate_request)?,
            accept_suffix: request.accept_suffix,
            temporary: request.temporary,
        };
        let (name, id) = (request.name, token.id());
        let member = self
            .admit(|reply| MemberCommand::Enrol(application, reply))
            .await
            .inspect_err(|why| {
                tracing::warn!(
                    "refused to enrol {name} from {from} with token {id}: {}",
                    why.message()
                );
            })?;
        let pb::Identity { name, invited_by, .. } = &member.record;
        let role = role(member.record.role)?;
        tracing::info!("{role} {name} enrolled from {from} with token {id}, made by {invited_by}");
        self.certify(&member)
    }

    async fn renew(&self, request: Request<pb::RenewRequest>) -> Reply<pb::IssuedCertificate> {
        let peer = extension::<Arc<Peer>, _>(&request)?;
        let key = peer.certificate.key;
        let member = self.call(|reply| MemberCommand::Renew(key, reply)).await?;
        peer.note_renewal();
        tracing::debug!("renewed the certificate of {}", member.record.name);
        self.certify(&member)
    }

    async fn leave(&self, request: Request<pb::LeaveRequest>) -> Reply<pb::LeaveResponse> {
        let own = &extension::<Arc<Peer>, _>(&request)?.certificate;
        if !own.is_temporary || !self.known_keys.is_current(own.key) {
            return Err(Status::failed_precondition("only a temporary member can leave, once"));
        }
        // In a task of its own, it finishes even if the caller hangs up.
        tokio::spawn(self.clone().let_leave(own.name.clone())).await.map_err(internal)?
    }

    async fn list_identities(
        &self,
        request: Request<pb::ListIdentitiesRequest>,
    ) -> Reply<pb::ListIdentitiesResponse> {
        let cursor = request.into_inner().cursor;
        self.call(|reply| MemberCommand::List { cursor, reply }).await.map(Response::new)
    }

    async fn revoke(&self, request: Request<pb::RevokeRequest>) -> Reply<pb::RevokeResponse> {
        let admin = caller_name(&request)?;
        // In a task of its own, it finishes even if the caller hangs up.
        tokio::spawn(self.clone().revoke_by(request.into_inner().name, admin))
            .await
            .map_err(internal)?
    }

    async fn create_token(
        &self,
        request: Request<pb::CreateTokenRequest>,
    ) -> Reply<pb::CreateTokenResponse> {
        let (admin, request) = (caller_name(&request)?, request.into_inner());
        let (role, uses, by) = (role(request.role)?, request.uses, admin.clone());
        let ttl = Duration::from_micros(request.ttl_micros);
        let token =
            self.call(|reply| MemberCommand::CreateToken { role, uses, ttl, by, reply }).await?;
        tracing::info!("token {} made by {admin}: role {role}, uses {uses}", token.hash().id());
        Ok(Response::new(pb::CreateTokenResponse { token: self.reachable(token).to_string() }))
    }

    async fn list_tokens(
        &self,
        _: Request<pb::ListTokensRequest>,
    ) -> Reply<pb::ListTokensResponse> {
        let tokens = self.call(MemberCommand::ListTokens).await?;
        Ok(Response::new(pb::ListTokensResponse { tokens }))
    }

    async fn revoke_token(
        &self,
        request: Request<pb::RevokeTokenRequest>,
    ) -> Reply<pb::RevokeTokenResponse> {
        let (admin, id) = (caller_name(&request)?, request.into_inner().id);
        self.call(|reply| MemberCommand::RevokeToken(id.clone(), reply)).await?;
        tracing::info!("token {id} revoked by {admin}");
        Ok(Response::new(pb::RevokeTokenResponse {}))
    }
}

/// The key of a request that is signed with it. The names and extensions there are ignored.
fn requested_key(der: &[u8]) -> Result<PublicKey, Status> {
    let request = CertificateSigningRequestParams::from_der(&der.into()).ok();
    let key = request.map(|request| request.public_key);
    key.filter(|key| key.algorithm() == &PKCS_ECDSA_P256_SHA256)
        .and_then(|key| PublicKey::from_bytes(key.der_bytes()))
        .ok_or_else(|| {
            Status::invalid_argument("expected a signed PKCS #10 request for a P-256 key")
        })
}

fn extension<T: Send + Sync + 'static, M>(request: &Request<M>) -> Result<&T, Status> {
    request.extensions().get().ok_or_else(|| Status::unauthenticated("the caller is unknown"))
}

fn caller_name<M>(request: &Request<M>) -> Result<String, Status> {
    Ok(extension::<Arc<Peer>, _>(request)?.certificate.name.clone())
}

fn role(wire: i32) -> Result<Role, Status> {
    Role::from_wire(wire).ok_or_else(|| Status::invalid_argument("a role is agent, user or admin"))
}

fn internal(error: impl std::fmt::Display) -> Status {
    Status::internal(error.to_string())
}

#[cfg(test)]
mod tests {
    use cluster_proto::tls::generate_key;
    use rustls::pki_types::{CertificateDer, pem::PemObject};

    use super::*;
    use crate::{Config, Coordinator, authority::Terms};

    #[tokio::test]
    async fn a_certificate_expires_when_the_store_says_though_its_commit_was_slow() {
        let dir = tempfile::tempdir().unwrap();
        let terms = Terms::new("127.0.0.1:1".parse().unwrap());
        let authority = Arc::new(Authority::create(dir.path(), &terms).unwrap());
        let coordinator = Coordinator::start(Config::new(dir.path().to_owned())).unwrap();
        let membership = Membership::load(coordinator.handle(), authority).await.unwrap();
        let expires = (Timestamp::now() + terms.lifetime).as_second() - 2;
        let record = pb::Identity {
            name: "ada".to_owned(),
            role: Role::User.to_wire(),
            expires_unix_micros: expires * 1_000_000,
            ..Default::default()
        };
        let key = PublicKey::from_bytes(generate_key().unwrap().der_bytes()).unwrap();
        let issued = membership.certify(&Member { key, record }).unwrap().into_inner();
        let der = CertificateDer::from_pem_slice(issued.certificate_pem.as_bytes()).unwrap();
        assert_eq!(Certificate::parse(&der).unwrap().expires.as_second(), expires);
        coordinator.stop();
    }
}
