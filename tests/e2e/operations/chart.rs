//! The Helm chart, against a real API server.

use crate::harness::kubernetes::Kubernetes;

#[test]
#[ignore = "needs root, etcd, Kubernetes and Helm"]
fn the_control_plane_starts_with_no_pod() {
    assert!(Kubernetes::start().get("pods").is_empty());
}
