//! The `Coordinators` service, which tells members who leads.

use cluster_proto::pb::{
    self,
    coordinators_server::{Coordinators, CoordinatorsServer},
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

/// Strangers may call it, and its request is empty.
const REQUEST_BYTES: usize = 1_024;

pub struct Announcer {
    leadership: watch::Receiver<pb::Leadership>,
    stop: CancellationToken,
}

/// At `stop` each stream sends what it has yet to, and ends.
pub fn service(
    leadership: watch::Receiver<pb::Leadership>,
    stop: CancellationToken,
) -> CoordinatorsServer<Announcer> {
    CoordinatorsServer::new(Announcer { leadership, stop }).max_decoding_message_size(REQUEST_BYTES)
}

#[tonic::async_trait]
impl Coordinators for Announcer {
    type WatchLeadershipStream = BoxStream<'static, Result<pb::Leadership, Status>>;

    async fn watch_leadership(
        &self,
        _: Request<pb::WatchLeadershipRequest>,
    ) -> Result<Response<Self::WatchLeadershipStream>, Status> {
        let mut leadership = self.leadership.clone();
        leadership.mark_changed();
        let changes = stream::unfold((leadership, self.stop.clone()), |(mut seen, stop)| async {
            tokio::select! {
                biased;
                changed = seen.changed() => changed.ok()?,
                () = stop.cancelled() => return None,
            }
            let latest = seen.borrow_and_update().clone();
            Some((Ok(latest), (seen, stop)))
        });
        Ok(Response::new(changes.boxed()))
    }
}
