//! Somebody writes an object just between two of a node's requests.

use std::sync::Arc;

use cluster_proto::{
    bucket::{Buckets, ObjectName, PartMemory, Problem, Settings},
    pb,
};
use tokio::runtime::Runtime;

use super::*;

fn buckets_of(server: &BucketServer) -> Buckets {
    let environment =
        server.variables().map(|(name, value)| format!("{name}={value}").into()).into();
    Buckets::new(Settings::of_job(&pb::Surroundings {
        environment,
        replace_environment: true,
        ..Default::default()
    }))
}

#[test]
#[ignore = "needs MinIO"]
fn a_node_that_slept_after_looking_replaces_nothing_and_its_parts_were_never_seen() {
    let (server, folder, runtime) =
        (BucketServer::start(), Sandbox::new(), Runtime::new().unwrap());
    let (buckets, memory) = (buckets_of(&server), PartMemory::default());
    for megabytes in [0, 9] {
        let (key, bytes) = (format!("results/{megabytes}"), random_megabytes(megabytes));
        folder.save("file", &bytes);
        let name = ObjectName::parse(key.as_bytes()).unwrap();
        let file = (folder.path("file"), bytes.len() as u64);
        let mut upload =
            runtime.block_on(buckets.begin_upload(name.clone(), file, "w", &memory)).unwrap();
        assert_eq!(runtime.block_on(buckets.find(&name)), Ok(None));
        // First there was nothing, and then an older version.
        for newer in ["first", "second"] {
            let seen = runtime.block_on(buckets.occupant(&name)).unwrap();
            server.put(&key, newer);
            let refusal = runtime.block_on(buckets.publish(&mut upload, &seen)).unwrap_err();
            assert_eq!(
                (refusal.problem, text(&server.get(&key))),
                (Problem::Changed, newer.into())
            );
        }
        let seen = runtime.block_on(buckets.occupant(&name)).unwrap();
        runtime.block_on(buckets.publish(&mut upload, &seen)).unwrap();
        assert!(server.get(&key) == bytes);
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_download_never_gives_another_version_than_was_found() {
    let (server, runtime) = (BucketServer::start(), Runtime::new().unwrap());
    let (buckets, name) = (buckets_of(&server), ObjectName::parse(b"data/k").unwrap());
    server.put("data/k", "one");
    let found = runtime.block_on(buckets.find(&name)).unwrap().unwrap();
    server.put("data/k", "two");
    let download = buckets.download(&found, Arc::new(tempfile::tempfile().unwrap()));
    assert_eq!(runtime.block_on(download).unwrap_err().problem, Problem::Changed);
}
