//! Applies a turn's changes to members and tokens, in one transaction of their own.

use cluster_proto::pb;
use jiff::Timestamp;

use super::{Driver, MemberCommand, Reply};
use crate::{
    authority::registry::Registry,
    engine::{self, Error},
    store,
};

const IDENTITIES_PER_PAGE: u32 = 1_000;

type Answer = Box<dyn FnOnce()>;

impl Driver {
    /// If the transaction fails, so do its calls, and nothing else depends on it.
    pub(super) fn change_members(&mut self) {
        if self.member_commands.is_empty() {
            return;
        }
        let (store, now) = (&self.engine.store, Timestamp::now());
        let answers = store.transaction(|| {
            let commands = self.member_commands.drain(..);
            commands
                .map(|(authority, command)| {
                    apply(&Registry { authority: &authority, store, now }, command)
                })
                .collect::<store::Result<Vec<Answer>>>()
        });
        self.member_commands.clear();
        match answers {
            Ok(answers) => answers.into_iter().for_each(|answer| answer()),
            Err(error) => tracing::error!("cannot change members: {}", error.in_file(store.path())),
        }
    }
}

fn apply(registry: &Registry, command: MemberCommand) -> store::Result<Answer> {
    match command {
        MemberCommand::Keys(reply) => answer(reply, Ok(registry.store.member_keys()?)),
        MemberCommand::Enrol(application, reply) => answer(reply, registry.enrol(application)),
        MemberCommand::Adopt(certificate, reply) => answer(reply, registry.adopt(&certificate)),
        MemberCommand::Renew(key, reply) => answer(reply, registry.renew(key)),
        MemberCommand::Revoke { name, admin, reply } => {
            let revoked = registry.revoke(&name, &admin).and_then(|member| {
                let mut tokens = registry.usable_tokens()?.into_iter();
                let live_token = tokens.find(|token| token.id == member.record.token_id);
                Ok((member.key, registry.describe(member), live_token))
            });
            answer(reply, revoked)
        }
        MemberCommand::List { cursor, reply } => {
            let members = registry.store.members(cursor, IDENTITIES_PER_PAGE)?;
            let cursor = members.get(IDENTITIES_PER_PAGE as usize - 1).map_or(0, |last| last.1);
            let identities = members.into_iter().map(|(member, _)| registry.describe(member));
            answer(
                reply,
                Ok(pb::ListIdentitiesResponse { identities: identities.collect(), cursor }),
            )
        }
        MemberCommand::CreateToken { role, uses, ttl, by, reply } => {
            answer(reply, registry.create_token(role, uses, ttl, &by))
        }
        MemberCommand::ListTokens(reply) => answer(reply, registry.usable_tokens()),
        MemberCommand::RevokeToken(id, reply) => answer(reply, registry.revoke_token(&id)),
    }
}

fn answer<T: 'static>(reply: Reply<T>, outcome: engine::Result<T>) -> store::Result<Answer> {
    let outcome = match outcome {
        Ok(value) => Ok(value),
        Err(Error::Refused(status)) => Err(status),
        Err(Error::Store(error)) => return Err(error),
    };
    Ok(Box::new(|| drop(reply.send(outcome))))
}
