//! The local cluster.

use cluster_proto::transport::Dialer;
use tonic::transport::Channel;

use crate::{error::Result, home::Home};

pub async fn connect(home: &Home, _quiet: bool) -> Result<(Dialer, Channel)> {
    let dialer = Dialer::unix(home.local_dir().join("socket"));
    let channel = dialer.connect().await?;
    Ok((dialer, channel))
}
