//! What the operator's tools make of standbys: `doctor`, `nodes`, `token`, `service` and the chart.

use std::{env, fs, os::unix::fs::PermissionsExt};

use super::machine::boot;
use crate::harness::{pair::Pair, *};

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn doctor_and_nodes_say_whether_another_could_take_over() {
    let mut pair = Pair::prepare(true);
    let [first, second] = pair.heads.each_ref().map(|head| head.address());
    let finds = |pair: &Pair, verdict: &str, detail: String| {
        eventually(&format!("doctor finds that {detail}"), || {
            pair.listed("doctor").iter().any(|found| {
                (found["check"] == "standbys" && found["verdict"] == verdict)
                    && found["detail"].as_str().unwrap().contains(&detail)
            })
        });
    };
    pair.start_head(0);
    pair.await_leader();
    finds(&pair, "warning", format!("{first} leads, with no standby"));
    pair.start_head(1);
    pair.await_standby();
    finds(&pair, "ok", format!("{second} stands by for {first}"));
    let on_standby = ended(Process::spawn(&mut pair.on_head(1, "doctor")), 0).stdout;
    assert!(
        on_standby.contains("no admin") && !on_standby.contains("local cluster"),
        "{on_standby}"
    );

    pair.heads[1].wires().from_members.cut();
    finds(
        &pair,
        "warning",
        format!("could not follow a takeover: cannot reach the coordinator at {second}"),
    );
    pair.heads[1].wires().from_members.mend();

    pair.heads[0].stop(Signal::TERM);
    finds(&pair, "warning", format!("{first} is away"));
    pair.exits(0, "nodes").says(&format!("{second} leads, {first} is away"));
    let (newcomer, token) = (Sandbox::new(), pair.prints("token create --role user"));
    newcomer.exits(0, &format!("join {token}")).says(&format!("joined the fleet at {second}"));

    // It must not go into the store that was left behind.
    pair.heads[1].stop(Signal::TERM);
    pair.exits(3, "token create --role user").says("cannot reach");
}

/// Runs on the second machine. Its password has all that a shell or systemd might take amiss.
const SERVERS: &str = r#"
    PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
    install -d -o postgres /srv/db
    cd /srv/db
    postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
    postgres initdb --no-sync --auth-local trust .
    echo 'host all all 10.0.0.0/24 scram-sha-256' >>pg_hba.conf
    systemd-run --uid postgres "$(type -P postgres)" -D /srv/db -h 10.0.0.2 -p 5432 -k /srv/db
    until postgres psql -h /srv/db -p 5432 -c 'CREATE ROLE ada LOGIN'; do sleep 0.1; done
    postgres psql -h /srv/db -p 5432 -v "password=$PGPASSWORD" <<<"
        ALTER ROLE ada PASSWORD :'password'; CREATE DATABASE queue OWNER ada"
    mkdir -p /srv/s3/data
    systemd-run -E MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID -E MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY \
        -E MINIO_UPDATE=off -E MINIO_BROWSER=off -E MINIO_CI_CD=on -E HOME=/root \
        /usr/local/bin/minio server --quiet --address 10.0.0.2:9000 /srv/s3
    until : </dev/tcp/10.0.0.2/9000; do sleep 0.1; done"#;
const VARIABLES: &str = r#"export PGPASSWORD='secret $HOME "a\b" `c` #%n' PGSSLMODE=disable \
    AWS_ENDPOINT_URL=http://10.0.0.2:9000 AWS_ACCESS_KEY_ID=key AWS_SECRET_ACCESS_KEY=secret-key"#;

#[test]
#[ignore = "needs root, PostgreSQL and MinIO"]
fn two_services_share_a_store_with_no_password_in_a_unit() {
    let [first, second] = boot(["head1", "head2"]);
    let path = env::var_os("PATH").unwrap();
    let minio = env::split_paths(&path).map(|dir| dir.join("minio")).find(|file| file.exists());
    fs::copy(minio.expect("no minio"), second.path("usr/local/bin/minio")).unwrap();
    second.prints(&format!("{VARIABLES}\n{SERVERS}"));
    first.trust("head2", "root@10.0.0.2", &second);

    let shared = "--store postgres://ada@10.0.0.2/queue --blobs s3://data/blobs";
    let install = format!("cluster service install coordinator -- {shared}");
    let set_up = format!(
        r#"{VARIABLES}
           cluster init --address 10.0.0.1:7447
           cluster migrate {shared}
           {install}
           home=.local/state/cluster
           tar -C ~/$home -c coordinator/authority | ssh head2 "mkdir -pm 700 $home && tar -C $home -x"
           cluster token create --role admin | ssh head2 bin/cluster join -"#
    );
    first.exits(0, &set_up).says("PGPASSWORD, PGSSLMODE from /etc/cluster/coordinator.env");
    second.prints(&format!("{VARIABLES}\n{install} --advertise 10.0.0.2:7447"));
    second.awaits("cluster doctor | grep '10.0.0.2:7447 stands by for 10.0.0.1:7447'");
    second.prints("cluster service start agent");

    // A mistyped password leaves the good one, and a shell with none keeps it.
    second
        .exits(1, &format!("PGPASSWORD=mistyped {install} --advertise 10.0.0.2:7447"))
        .says("password");
    second.prints("cluster service install coordinator");
    let public = "systemctl cat cluster-coordinator; systemctl show cluster-coordinator; journalctl -t cluster-coordinator";
    assert!(!second.prints(public).contains("secret"));
    assert_eq!(second.prints("stat -c '%a %U' /etc/cluster/coordinator.env"), "600 root");

    first.prints("systemctl kill --signal STOP cluster-coordinator");
    assert_eq!(second.prints("echo seq 100000 | cluster submit | wc -l"), "100000");
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn the_charts_pods_make_one_fleet_whichever_starts_first_or_loses_its_volume() {
    let mut pair = Pair::prepare(false);
    // Stands for Kubernetes: it keeps what a pod puts in a Secret.
    let curl = r#"#!/bin/bash
        data=${@: -2:1} url=${@: -1}
        cat "${data#@}" >"$SECRETS/${url##*/}""#;
    pair.save("bin/curl", curl);
    fs::set_permissions(pair.path("bin/curl"), fs::Permissions::from_mode(0o755)).unwrap();
    let homes = ["pod0", "pod1"].map(|name| pair.path(name).join("home"));
    let prepare = |pair: &Pair, pod: usize| {
        fs::create_dir_all(homes[pod].parent().unwrap()).unwrap();
        let mut bash = pair.program("bash");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/files/prepare.sh");
        let folder = std::path::Path::new(CLUSTER).parent().unwrap().display();
        bash.arg(script).envs(pair.postgres.variables()).envs(pair.bucket.variables());
        bash.env("PATH", format!("{}:{folder}:/usr/bin:/bin", pair.path("bin").display()));
        bash.env("CLUSTER_HOME", &homes[pod]).env("POD", format!("c-coordinator-{pod}"));
        bash.env("ADDRESS", pair.heads[0].address().to_string());
        bash.env("STORE", pair.postgres.url()).env("BLOBS", "s3://data/blobs");
        bash.env("AUTHORITY", pair.path("mounted")).env("SECRETS", pair.path(""));
        bash.envs([("RELEASE", "c"), ("NAMESPACE", "n")]);
        bash.envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "1")]);
        Process::spawn(&mut bash)
    };
    let mount = |pair: &Pair, secret: &str, at: &str| {
        let patch: serde_json::Value = serde_json::from_str(&pair.contents(secret)).unwrap();
        for (name, value) in patch["data"].as_object().unwrap() {
            let value = value.as_str().unwrap();
            ended(pair.shell(&format!("mkdir -p new; echo {value} | base64 -d >new/{name}")), 0);
        }
        fs::rename(pair.path("new"), pair.path(at)).unwrap();
    };
    let early = prepare(&pair, 1);
    eventually("the second pod waits", || early.stderr().contains("waiting"));
    ended(prepare(&pair, 0), 0);
    mount(&pair, "c-authority", "mounted");
    mount(&pair, "c-agent-token", "agents");
    ended(early, 0);
    ended(prepare(&pair, 0), 0);
    fs::remove_dir_all(&homes[0]).unwrap();
    ended(prepare(&pair, 0), 0);

    for (head, home) in pair.heads.iter_mut().zip(homes) {
        head.home = home;
    }
    let pair = pair.with_heads();
    Sandbox::new()
        .exits(0, &format!("join {}", pair.contents("agents/token")))
        .says("as the agent");
}
