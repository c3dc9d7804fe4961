//! The checks of a fleet whose coordinators share a store: could another take over?

use cluster_client::Home;
use cluster_coordinator::{authority::Authority, shared_mark};
use cluster_proto::{
    pb,
    tls::{Address, Credentials},
    transport::Dialer,
};
use futures_util::future::join_all;

use super::Findings;
use crate::error::Error;

const ADD_ONE: &str = "on another host with a copy of coordinator/authority, run `cluster \
                       coordinator` with the same --store and --blobs, and its own --advertise";

/// `dialer` has just connected.
pub async fn examine(dialer: &Dialer, findings: &mut Findings) {
    let Some(pb::Leadership { leader, coordinators, .. }) = dialer.leadership() else { return };
    let (leading, others): (Vec<_>, Vec<_>) =
        coordinators.iter().partition(|coordinator| coordinator.address == leader);
    if others.is_empty() {
        return findings.warning("standbys", format!("{leader} leads, with no standby"), ADD_ONE);
    }
    let visit = async |standby: &pb::Coordinator| match standby.address.parse::<Address>() {
        _ if standby.is_away => Ok(()),
        Ok(address) => dialer.visit(&address).await.map_err(Error::from),
        Err(why) => Err(Error::failure(why)),
    };
    let visits = join_all(others.iter().map(|standby| visit(standby))).await;
    for (pb::Coordinator { address, version, is_away }, visit) in others.into_iter().zip(visits) {
        if *is_away {
            let remedy = "start it again; its log says why it stopped or lost the database";
            findings.warning(
                "standbys",
                format!("{address} is away, and cannot take over"),
                remedy,
            );
            continue;
        }
        match visit {
            Ok(()) => findings.ok("standbys", format!("{address} stands by for {leader}")),
            Err(error) => findings.warning(
                "standbys",
                format!("this host could not follow a takeover: {}", error.message),
                "check that standby's --advertise, and that no firewall blocks its port",
            ),
        }
        if let Some(leader) = leading.first().filter(|leader| leader.version != *version) {
            let detail = format!("the leader is {}, and {address} is {version}", leader.version);
            findings.warning(
                "versions",
                detail,
                "upgrade the older one, a standby before the leader",
            );
        }
    }
}

/// For a home with no identity. Says whether it is a standby's.
pub fn examine_home(home: &Home, findings: &mut Findings) -> bool {
    let dir = home.coordinator_dir();
    let is_standbys = Authority::exists(&dir)
        && !Credentials::exists(&home.identity_dir())
        && shared_mark::read(&dir).is_ok_and(|mark| mark.is_some());
    if is_standbys {
        findings.warning(
            "identity",
            "this home has a coordinator but no admin, so it cannot check or manage its fleet",
            "make a token with `cluster token create --role admin`, and `cluster join` with it here",
        );
    }
    is_standbys
}
