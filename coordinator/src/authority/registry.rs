//! The rules of membership: tokens, enrolment, renewal and revocation, as changes to the store.

use std::time::Duration;

use cluster_proto::{
    identity::{NAME_BYTES, Role},
    pb::{self, IdentityState},
    tls::{Certificate, PublicKey, Token, TokenHash},
};
use jiff::Timestamp;
use tonic::Status;

use super::Authority;
use crate::{
    engine::{Error, Result},
    store::{Member, Store},
};

/// A dead token is remembered this long, to tell whoever tries it what is wrong with it.
const TOKEN_MEMORY_MICROS: i64 = 7 * 86_400 * 1_000_000;
const SUFFIX_BYTES: usize = 3;

/// Each method refuses before it writes anything, and leaves the commit to its caller.
pub struct Registry<'a> {
    pub authority: &'a Authority,
    pub store: &'a Store,
    pub now: Timestamp,
}

pub struct Application {
    pub token: TokenHash,
    pub key: PublicKey,
    pub name: String,
    pub accept_suffix: bool,
    pub temporary: bool,
}

pub struct Enrolment {
    pub member: Member,
    /// The key of the lapsed identity that had the name, and is now revoked.
    pub displaced: Option<PublicKey>,
}

impl Authority {
    /// Makes and commits a change with no coordinator, which the open store keeps from starting.
    pub fn change_offline<T>(
        &self,
        store: Store,
        change: impl FnOnce(&Registry) -> Result<T>,
    ) -> Result<T, Status> {
        let registry = Registry { authority: self, store: &store, now: Timestamp::now() };
        let committed = store.transaction(|| change(&registry));
        committed.map_err(|error| match error {
            Error::Refused(status) => status,
            Error::Store(error) => Status::data_loss(error.in_file(store.path()).to_string()),
        })
    }
}

impl Registry<'_> {
    pub fn create_token(&self, role: Role, uses: u32, ttl: Duration, by: &str) -> Result<Token> {
        if uses == 0 || ttl.is_zero() {
            return Err(Status::invalid_argument("a token needs uses and time to live").into());
        }
        let too_long = |_| Status::invalid_argument("that time to live is too long");
        let expires_unix_micros = self.now.checked_add(ttl).map_err(too_long)?.as_microsecond();
        let token =
            Token::generate(role, self.authority.fingerprint(), self.authority.address().clone())
                .map_err(|error| Status::internal(format!("cannot make a token: {error}")))?;
        for (hash, old) in self.store.tokens()? {
            if old.expires_unix_micros < self.now.as_microsecond() - TOKEN_MEMORY_MICROS {
                self.store.delete_token(hash)?;
            }
        }
        let (id, role, created_by) = (token.hash().id(), role.to_wire(), by.to_owned());
        let record = pb::TokenRecord { id, role, uses, used: 0, expires_unix_micros, created_by };
        self.store.save_token(token.hash(), &record)?;
        Ok(token)
    }

    /// Soonest to expire first.
    pub fn usable_tokens(&self) -> Result<Vec<pb::TokenRecord>> {
        let records = self.store.tokens()?.into_iter().map(|(_, record)| record);
        let mut usable: Vec<_> = records.filter(|record| self.fault_of(record).is_none()).collect();
        usable.sort_by_key(|record| record.expires_unix_micros);
        Ok(usable)
    }

    pub fn revoke_token(&self, id: &str) -> Result<()> {
        let found = self.store.tokens()?.into_iter().find(|(_, record)| record.id == id);
        let (hash, _) =
            found.ok_or_else(|| Status::not_found(format!("there is no token {id:?}")))?;
        Ok(self.store.delete_token(hash)?)
    }

    pub fn enrol(&self, application: Application) -> Result<Enrolment> {
        let Application { token: hash, key, mut name, accept_suffix, temporary } = application;
        if let Some(known) = self.store.member_with_key(key)? {
            if known.record.token_id != hash.id() {
                return Err(
                    Status::unauthenticated("that key was enrolled with another token").into()
                );
            }
            return Ok(Enrolment { member: self.renew(key)?, displaced: None });
        }
        let unknown = || Status::unauthenticated("the token was revoked, or is not known here");
        let mut token = self.store.token(hash)?.ok_or_else(unknown)?;
        if let Some(fault) = self.fault_of(&token) {
            return Err(Status::unauthenticated(fault).into());
        }
        if accept_suffix && self.current_member_named(&name)?.is_some() {
            name.truncate(NAME_BYTES - 1 - 2 * SUFFIX_BYTES);
            name = format!("{name}-{}", hex::encode(&key.0[1..=SUFFIX_BYTES]));
        }
        let record = pb::Identity {
            name,
            role: token.role,
            expires_unix_micros: self.next_expiry(),
            token_id: token.id.clone(),
            invited_by: token.created_by.clone(),
            temporary,
            ..Default::default()
        };
        let enrolment = self.add(Member { key, record })?;
        token.used += 1;
        self.store.save_token(hash, &token)?;
        Ok(enrolment)
    }

    /// Records the holder of a certificate that the authority signed outside this store.
    pub fn adopt(&self, certificate: &Certificate) -> Result<Enrolment> {
        if let Some(member) = self.store.member_with_key(certificate.key)? {
            return Ok(Enrolment { member, displaced: None });
        }
        let record = pb::Identity {
            name: certificate.name.clone(),
            role: certificate.role.to_wire(),
            expires_unix_micros: certificate.expires.as_microsecond(),
            ..Default::default()
        };
        self.add(Member { key: certificate.key, record })
    }

    pub fn renew(&self, key: PublicKey) -> Result<Member> {
        let found = self.store.member_with_key(key)?.filter(|member| self.is_current(member));
        let mut member = found
            .ok_or_else(|| Status::unauthenticated("the identity was revoked or has lapsed"))?;
        member.record.expires_unix_micros =
            self.next_expiry().max(member.record.expires_unix_micros);
        self.store.save_member(&member)?;
        Ok(member)
    }

    /// Also deletes the tokens that the member made, with which it could otherwise come back.
    pub fn revoke(&self, name: &str, by: &str) -> Result<Member> {
        if name == by {
            let why = "an admin cannot revoke itself: have another admin do it";
            return Err(Status::failed_precondition(why).into());
        }
        let unknown = || Status::not_found(format!("there is no unrevoked identity {name:?}"));
        let member = self.mark_revoked(self.store.member_named(name)?.ok_or_else(unknown)?, by)?;
        for (hash, token) in self.store.tokens()? {
            if token.created_by == name {
                self.store.delete_token(hash)?;
            }
        }
        Ok(member)
    }

    pub fn describe(&self, member: Member) -> pb::Identity {
        pb::Identity { state: self.state_of(&member).into(), ..member.record }
    }

    fn add(&self, mut member: Member) -> Result<Enrolment> {
        let name = &member.record.name;
        if self.current_member_named(name)?.is_some() {
            return Err(Status::already_exists(format!("the name {name} is taken")).into());
        }
        let displaced = match self.store.member_named(name)? {
            Some(lapsed) => Some(self.mark_revoked(lapsed, "(lapsed)")?.key),
            None => None,
        };
        member.record.enrolled_unix_micros = self.now.as_microsecond();
        self.store.save_member(&member)?;
        Ok(Enrolment { member, displaced })
    }

    fn mark_revoked(&self, mut member: Member, by: &str) -> Result<Member> {
        member.record.revoked_unix_micros = self.now.as_microsecond();
        member.record.revoked_by = by.to_owned();
        if member.record.temporary {
            self.store.delete_member(member.key)?;
        } else {
            self.store.save_member(&member)?;
        }
        Ok(member)
    }

    fn current_member_named(&self, name: &str) -> Result<Option<Member>> {
        Ok(self.store.member_named(name)?.filter(|member| self.is_current(member)))
    }

    fn is_current(&self, member: &Member) -> bool {
        matches!(self.state_of(member), IdentityState::Valid | IdentityState::Expired)
    }

    fn state_of(&self, member: &Member) -> IdentityState {
        let expires = time(member.record.expires_unix_micros);
        if member.is_revoked() {
            IdentityState::Revoked
        } else if self.authority.terms().has_lapsed(expires, self.now) {
            IdentityState::Lapsed
        } else if expires < self.now {
            IdentityState::Expired
        } else {
            IdentityState::Valid
        }
    }

    fn fault_of(&self, token: &pb::TokenRecord) -> Option<String> {
        let expires = time(token.expires_unix_micros);
        if token.used >= token.uses {
            Some(format!("the token is used up ({} of {})", token.used, token.uses))
        } else {
            (expires <= self.now).then(|| format!("the token expired at {expires:.0}"))
        }
    }

    /// In whole seconds, like the certificate's.
    fn next_expiry(&self) -> i64 {
        (self.now + self.authority.terms().lifetime).as_second() * 1_000_000
    }
}

fn time(unix_micros: i64) -> Timestamp {
    Timestamp::from_microsecond(unix_micros).unwrap_or_default()
}
