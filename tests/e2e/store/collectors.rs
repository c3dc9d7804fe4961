//! One client at a time collects a job's outputs.

use tonic::Code;

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_second_collector_is_refused_until_the_first_has_gone() {
    let fleet = Fleet::with_options("");
    fleet.prints("submit --detach --out {} -c 'touch {}' result");
    let mut jobs = jobs_client(&fleet).await;
    let job = find_job(&mut jobs, "1").await.key;
    let claim = |collector| pb::BeCollectorRequest { job, collector, host: "laptop".to_owned() };
    let collect = |collector| pb::CollectRequest { job, collector, ..Default::default() };

    let replaced = jobs.be_collector(claim(1)).await.unwrap();
    let first = jobs.be_collector(claim(1)).await.unwrap();
    drop(replaced);
    jobs.collect(collect(1)).await.unwrap();
    let refusal = jobs.be_collector(claim(2)).await.unwrap_err();
    assert!(refusal.code() == Code::AlreadyExists && refusal.message().contains("laptop"));
    assert_eq!(jobs.collect(collect(0)).await.unwrap_err().code(), Code::AlreadyExists);

    drop(first);
    let second = async { while jobs.be_collector(claim(2)).await.is_err() {} };
    tokio::time::timeout(std::time::Duration::from_secs(60), second).await.unwrap();
}
