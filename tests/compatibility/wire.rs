//! The messages of one task's life, as bytes.

use std::{fs, path::Path};

use cluster_proto::{pb, spec::Spec};
use cluster_task::template::{Templates, Values};
use prost::Message;

const ATTEMPT: pb::AttemptId = pb::AttemptId { job: 0xfeed_f00d_0000_0001, task: 7, attempt: 2 };

pub fn write(fixture: &Path) {
    let save = |name: &str, bytes: Vec<u8>| fs::write(fixture.join(name), bytes).unwrap();
    save("submit.pb", submit().encode_to_vec());
    save("hello.pb", hello().encode_to_vec());
    save("orders.pb", orders().encode_to_vec());
    save("report.pb", report().encode_to_vec());
}

pub fn check(fixture: &Path) {
    fn read<M: Message + Default>(fixture: &Path, name: &str) -> M {
        M::decode(&fs::read(fixture.join(name)).unwrap()[..]).unwrap()
    }
    assert_eq!(submit(), read(fixture, "submit.pb"));
    assert_eq!(hello(), read(fixture, "hello.pb"));
    assert_eq!(report(), read(fixture, "report.pb"));
    let old: pb::Orders = read(fixture, "orders.pb");
    assert_eq!(orders(), old);

    // An agent must also still accept the job, and make the same command of it.
    let spec = Spec::new(old.jobs[0].spec.clone().unwrap()).unwrap();
    let values = Values { values: &old.grants[0].item.as_ref().unwrap().values, task: 7, slot: 1 };
    let command = Templates::parse(spec.wire()).unwrap().display(&values).unwrap();
    assert_eq!(command, b"sort 'in/a b.txt' >'in/a b'.out");
}

fn spec() -> pb::JobSpec {
    let (inputs, outputs) = (vec!["{}".into()], vec!["{.}.out".into()]);
    pb::JobSpec {
        name: "nightly".into(),
        stages: vec![pb::Stage { template: "sort {} >{.}.out".into(), ..Default::default() }],
        files: Some(pb::Files { inputs, outputs, ..Default::default() }),
        needs: Some(pb::Needs {
            cpus: 2,
            named: [("gpus".into(), 1)].into(),
            ..Default::default()
        }),
        node_limit: Some(pb::job_spec::NodeLimit::TasksPerNode(3)),
        retries: 1,
        timeout_micros: 60_000_000,
        priority: -5,
        ..Default::default()
    }
}

fn item() -> pb::Item {
    pb::Item { values: vec!["in/a b.txt".into()], line: 9, ..Default::default() }
}

fn file(path: &'static str, content: pb::Content) -> pb::File {
    pb::File { path: path.into(), content: Some(content), executable: true, ..Default::default() }
}

fn submit() -> pb::SubmitRequest {
    pb::SubmitRequest { key: ATTEMPT.job, spec: Some(spec()), items: vec![item()], open: true }
}

fn hello() -> pb::AgentMessage {
    let hello = pb::Hello {
        process: 41,
        connection: 3,
        capacity: Some(pb::Resources { microslots: 4_000_000, ..Default::default() }),
        labels: vec!["ssd".into()],
        inventory: vec![ATTEMPT],
        ..Default::default()
    };
    pb::AgentMessage { message: Some(pb::agent_message::Message::Hello(hello)) }
}

fn orders() -> pb::Orders {
    let input = file("in/a b.txt", pb::Content::from_blob(blake3::hash(b"input"), 1 << 20));
    let job = pb::JobDefinition { key: ATTEMPT.job, id: 1, spec: Some(spec()), shared: Vec::new() };
    pb::Orders {
        welcome: Some(pb::Welcome { timeout_micros: 30_000_000 }),
        jobs: vec![job],
        grants: vec![pb::Grant { attempt: Some(ATTEMPT), item: Some(item()), inputs: vec![input] }],
        ..Default::default()
    }
}

fn report() -> pb::AgentMessage {
    let inline = |bytes: &'static [u8]| pb::Content::from_inline(bytes.into());
    let result = pb::TaskResult {
        outcome: Some(pb::Outcome {
            exit_code: Some(0),
            ..pb::Outcome::new(pb::Cause::Succeeded, "")
        }),
        stdout: Some(inline(b"\xff\0done\n")),
        outputs: vec![file("in/a b.out", inline(b"sorted\n"))],
        stages: vec![pb::StageUsage { wall_micros: 1_500, slot: 1, ..Default::default() }],
        ..Default::default()
    };
    let report = pb::Report {
        finished: vec![pb::Finished {
            attempt: Some(ATTEMPT),
            result: Some(result),
            age_micros: 5,
        }],
        demand: Some(pb::Demand { grants_seen: 1, backlog: 16, ..Default::default() }),
        ping: 8,
        ..Default::default()
    };
    pb::AgentMessage { message: Some(pb::agent_message::Message::Report(report)) }
}
