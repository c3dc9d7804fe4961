//! The `Identities` service, which keeps the store, the roster and the log in step.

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
    roster::{Roster, Seat},
};
use crate::{
    Handle,
    authority::{
        Authority,
        registry::{Application, Enrolment, Registry},
    },
    engine,
    store::Member,
};

type Reply<T> = Result<Response<T>, Status>;

const IDENTITIES_PER_PAGE: u32 = 1_000;

#[derive(Clone)]
pub struct Membership {
    handle: Handle,
    authority: Arc<Authority>,
    roster: Arc<Roster>,
    /// Held while the list of revoked keys is written, so that an older list cannot win.
    saving: Arc<Mutex<()>>,
}

impl Membership {
    pub async fn load(handle: Handle, authority: Arc<Authority>) -> anyhow::Result<Self> {
        let roster = Arc::new(Roster::default());
        authority.load_revoked()?.into_iter().for_each(|key| roster.revoke(key));
        for (key, is_revoked) in handle.transact(|store| store.member_keys()).await? {
            if is_revoked { roster.revoke(key) } else { roster.add(key) }
        }
        Ok(Self { handle, authority, roster, saving: Arc::default() })
    }

    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    /// Admits a connection whose certificate has been verified.
    pub async fn seat(&self, certificate: &Certificate) -> anyhow::Result<Seat> {
        let key = certificate.key;
        if !self.roster.is_current(key) {
            let certificate = certificate.clone();
            match self.admit(move |registry| registry.adopt(&certificate)).await {
                Err(taken) if taken.code() == Code::AlreadyExists => {
                    // So that its next handshake tells it to join again.
                    self.roster.revoke(key);
                    anyhow::bail!("another identity has its name");
                }
                adopted => drop(adopted?),
            }
        }
        self.roster.seat(key)
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Registry) -> engine::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        self.change_then(change, |_| ()).await
    }

    /// `committed` runs on the driver's thread, so it does even if the caller has gone.
    async fn change_then<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Registry) -> engine::Result<T> + Send + 'static,
        committed: impl FnOnce(&T) + Send + 'static,
    ) -> Result<T, Status> {
        let authority = Arc::clone(&self.authority);
        let changed = self.handle.change_then(
            move |driver| {
                let (store, now) = (&driver.engine.store, Timestamp::now());
                change(&Registry { authority: &authority, store, now })
            },
            |_, changed| {
                committed(&changed);
                Ok(changed)
            },
        );
        changed.await
    }

    async fn admit(
        &self,
        add: impl FnOnce(&Registry) -> engine::Result<Enrolment> + Send + 'static,
    ) -> Result<Member, Status> {
        let roster = Arc::clone(&self.roster);
        let admitted = self.change_then(add, move |Enrolment { member, displaced }| {
            displaced.iter().for_each(|&key| roster.revoke(key));
            if !member.is_revoked() {
                roster.add(member.key);
            }
        });
        Ok(admitted.await?.member)
    }

    fn certify(&self, member: &Member) -> Reply<pb::IssuedCertificate> {
        let Member { key, record } = member;
        let issued =
            self.authority.certify(&record.name, role(record.role)?, key, Timestamp::now());
        issued.map(Response::new).map_err(internal)
    }

    async fn revoke_by(self, name: String, admin: String) -> Reply<pb::RevokeResponse> {
        let roster = Arc::clone(&self.roster);
        let revoked = self.change_then(
            move |registry| {
                let member = registry.revoke(&name, &admin)?;
                let mut tokens = registry.usable_tokens()?.into_iter();
                let live_token = tokens.find(|token| token.id == member.record.token_id);
                Ok((member.key, registry.describe(member), live_token))
            },
            move |(key, ..)| roster.revoke(*key),
        );
        let (_, identity, live_token) = revoked.await?;
        let role = role(identity.role)?;
        tracing::info!("{role} {} revoked by {}", identity.name, identity.revoked_by);
        if role == Role::Agent {
            self.handle.evict_node(identity.name.clone()).await;
        }
        let _saving = self.saving.lock().await;
        let (authority, keys) = (Arc::clone(&self.authority), self.roster.revoked());
        let saved =
            spawn_blocking(move || authority.save_revoked(&keys)).await.map_err(internal)?;
        saved.map_err(|error| internal(format!("it is revoked in the store alone: {error}")))?;
        Ok(Response::new(pb::RevokeResponse { identity: Some(identity), live_token }))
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
        };
        let (name, id) = (request.name, token.id());
        let member =
            self.admit(|registry| registry.enrol(application)).await.inspect_err(|why| {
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
        let member = self.change(move |registry| registry.renew(key)).await?;
        peer.note_renewal();
        tracing::debug!("renewed the certificate of {}", member.record.name);
        self.certify(&member)
    }

    async fn list_identities(
        &self,
        request: Request<pb::ListIdentitiesRequest>,
    ) -> Reply<pb::ListIdentitiesResponse> {
        let cursor = request.into_inner().cursor;
        let page = self.change(move |registry| {
            let members = registry.store.members(cursor, IDENTITIES_PER_PAGE)?;
            let cursor = members.get(IDENTITIES_PER_PAGE as usize - 1).map_or(0, |last| last.1);
            let identities = members.into_iter().map(|(member, _)| registry.describe(member));
            Ok(pb::ListIdentitiesResponse { identities: identities.collect(), cursor })
        });
        page.await.map(Response::new)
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
            self.change(move |registry| registry.create_token(role, uses, ttl, &by)).await?;
        tracing::info!("token {} made by {admin}: role {role}, uses {uses}", token.hash().id());
        Ok(Response::new(pb::CreateTokenResponse { token: token.to_string() }))
    }

    async fn list_tokens(
        &self,
        _: Request<pb::ListTokensRequest>,
    ) -> Reply<pb::ListTokensResponse> {
        let tokens = self.change(|registry| registry.usable_tokens()).await?;
        Ok(Response::new(pb::ListTokensResponse { tokens }))
    }

    async fn revoke_token(
        &self,
        request: Request<pb::RevokeTokenRequest>,
    ) -> Reply<pb::RevokeTokenResponse> {
        let (admin, id) = (caller_name(&request)?, request.into_inner().id);
        let id = self.change(move |registry| registry.revoke_token(&id).map(|()| id)).await?;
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
