//! `cluster scale kubernetes` against a real control plane. The test does a kubelet's part.

use serde_json::json;

use super::*;
use crate::harness::kubernetes::Kubernetes;

const SCALE: &str = "cluster scale kubernetes --max-nodes 2 --cpus 2 --mem 1G --image agents:1 \
                     --idle-timeout 2s --namespace batch --node-selector pool=batch \
                     --toleration dedicated=batch:NoSchedule --toleration spot";

impl Login<Kubernetes> {
    fn pods(&self) -> Vec<Value> {
        self.rig.get("pods --namespace batch")
    }

    fn set_status(&self, pod: &Value, status: &str) {
        let (name, patch) = (&pod["metadata"]["name"], format!("'{{\"status\": {status}}}'"));
        self.prints(&format!(
            "kubectl -n batch patch pod {name} --subresource status --type merge --patch {patch}"
        ));
    }

    /// Runs a Pod's command with the token of its Secret, and with folders of this test.
    fn run_pod(&self, pod: &Value) -> Process {
        let container = &pod["spec"]["containers"][0];
        let secret = &container["env"][1]["valueFrom"]["secretKeyRef"];
        let (name, key) = (secret["name"].as_str().unwrap(), secret["key"].as_str().unwrap());
        let words = [&container["command"], &container["args"]].map(|it| it.as_array().unwrap());
        let line = Vec::from_iter(words.into_iter().flatten().map(Value::to_string)).join(" ");
        self.set_status(pod, r#"{"phase": "Running"}"#);
        let token = format!("kubectl -n batch get secret {name} -o jsonpath={{.data.{key}}}");
        self.begin(&format!(
            "export CLUSTER_HOME=$(mktemp -d -p $PWD) {}=$({token} | base64 -d); exec {}",
            container["env"][1]["name"],
            line.replace("=/scratch", "=$PWD/scratch")
        ))
    }

    fn has_nothing_left(&self) -> bool {
        self.rig.get("pods,secrets --namespace batch").is_empty() && self.has_no_trace_of_agents()
    }
}

#[test]
#[ignore = "needs root, etcd and Kubernetes"]
fn pods_come_for_work_and_nothing_is_left_of_them() {
    let login =
        Login { rig: Kubernetes::start(), enter: Kubernetes::enter, sandbox: Sandbox::new() };
    let _coordinator = login.start_fleet();
    ended(login.begin(&format!("{SCALE} --dry-run")), 1).says("\"batch\" not found");
    login.prints(
        "kubectl create namespace batch
         kubectl label namespace batch pod-security.kubernetes.io/enforce=restricted
         until kubectl -n batch get serviceaccount default; do sleep 0.2; done",
    );
    let scale = login.begin(SCALE);
    eventually("it is known", || ended(login.begin("cluster nodes"), 0).stderr.contains("Kuber"));
    assert!(login.has_nothing_left());

    let submit = login.begin(&format!("seq 9 | cluster submit -k -c {GATED}"));
    login.await_reason("last", "2 machines are on their way from Kubernetes");
    let pods = login.pods();
    assert!(!format!("{pods:?}").contains(&login.prints("cat $CLUSTER_HOME/scale/*-1.token")));
    let spec = &pods[0]["spec"];
    assert_eq!(spec["nodeSelector"], json!({ "pool": "batch" }));
    let tolerations = [
        json!({ "key": "dedicated", "operator": "Equal", "value": "batch", "effect": "NoSchedule" }),
        json!({ "key": "spot", "operator": "Exists" }),
    ];
    assert_eq!(spec["tolerations"].as_array().unwrap()[..2], tolerations);
    let waiting = r#"{"containerStatuses": [{"name": "agent", "image": "agents:1", "imageID": "",
        "ready": false, "restartCount": 0,
        "state": {"waiting": {"reason": "ErrImagePull", "message": "no such image"}}}]}"#;
    login.set_status(&pods[0], waiting);
    login.await_reason("last", "ErrImagePull: no such image");

    scale.signal(Signal::KILL);
    scale.finish();
    let scale = login.begin(SCALE);
    let [evicted, kept] = [0, 1].map(|index| login.run_pod(&pods[index]));
    login.sandbox.await_starts(4);
    let ids = |pods: &[Value]| Vec::from_iter(pods.iter().map(|it| it["metadata"]["uid"].clone()));
    assert_eq!(ids(&login.pods()), ids(&pods));

    evicted.signal(Signal::TERM);
    ended(evicted, 0);
    login.set_status(&pods[0], r#"{"phase": "Failed", "reason": "Evicted"}"#);
    eventually("it is replaced", || {
        let now = ids(&login.pods());
        now.len() == 2 && now != ids(&pods)
    });
    login.sandbox.open_gate();
    assert_eq!(ended(submit, 0).stdout, numbers(9));
    ended(kept, 0);
    login.set_status(&pods[1], r#"{"phase": "Succeeded"}"#);
    eventually("nothing is left after the work", || login.has_nothing_left());

    login.prints("cluster submit --detach --once -c true");
    eventually("one is asked for", || login.pods().len() == 1);
    // The user turns to a context with no rights.
    let context = login.prints("kubectl config current-context");
    login.prints(
        "cluster=$(kubectl config view --minify -o jsonpath={.clusters[0].name})
         kubectl config set-credentials stranger --token unknown
         kubectl config set-context other --cluster $cluster --user stranger
         kubectl config use-context other",
    );
    scale.signal(Signal::TERM);
    ended(scale, 0);
    login.prints(&format!("kubectl config use-context {context}"));
    assert!(login.has_nothing_left());
}
