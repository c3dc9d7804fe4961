//! The Helm chart and the Containerfile, against a real API server and a real kubelet.

use std::process::Command;

use crate::harness::{
    guest::{GUEST_DEADLINE, Guest, TESTS},
    kubernetes::Kubernetes,
    *,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

/// A namespace that admits only harmless pods, in which `ada` has the usual rights of an owner.
const NAMESPACE: &str = "kubectl create namespace batch
    kubectl label namespace batch pod-security.kubernetes.io/enforce=restricted
    kubectl config set-context --current --namespace batch
    kubectl create rolebinding ada --clusterrole admin --user ada
    until kubectl auth can-i --as ada create statefulsets; do sleep 0.2; done";

#[test]
#[ignore = "needs root, etcd, Kubernetes and Helm"]
fn an_ordinary_user_installs_the_chart_where_only_restricted_pods_are_admitted() {
    let kubernetes = Kubernetes::start();
    kubernetes.prints(NAMESPACE);
    let helm = format!("helm upgrade --install --kube-as-user ada c {DEPLOY}/helm");
    ended(kubernetes.shell(&helm), 1).says("set image to");
    let helm = format!("{helm} --set image=localhost/cluster:1");
    ended(kubernetes.shell(&format!("{helm} --set agents.replica=3")), 1).says("replica");
    ended(kubernetes.shell(&format!("{helm} --set coordinator.address=head")), 1).says("address");
    kubernetes.prints(&format!("helm lint --strict {DEPLOY}/helm --set image=a; {helm}"));
    eventually("a coordinator and two agents are admitted", || kubernetes.get("pods").len() == 3);
    assert_eq!(kubernetes.get("persistentvolumeclaims").len(), 1);

    let kubectl = "kubectl --as system:serviceaccount:batch:c-coordinator";
    let rights = format!(
        "for right in 'patch secret/c-agent-token' 'patch secrets' 'get secrets' 'create pods'
         do {kubectl} auth can-i $right || true; done"
    );
    assert_eq!(kubernetes.prints(&rights), "yes\nno\nno\nno\n");

    kubernetes.prints(&format!(
        r#"kubectl patch secret c-agent-token --patch '{{"stringData": {{"token": "a"}}}}'
           {helm} --set agents.gpus=1,agents.pod.nodeSelector.disk=ssd,coordinator.service.type=NodePort"#
    ));
    assert_eq!(
        kubernetes.prints("kubectl get secret c-agent-token -o jsonpath={.data.token}"),
        "YQ=="
    );

    let helm = format!("{helm} --set coordinator.replicas=2");
    ended(kubernetes.shell(&helm), 1).says("standbys share a database");
    let helm = format!("{helm},coordinator.blobs=s3://b/p,coordinator.store=postgres://");
    ended(kubernetes.shell(&format!("{helm}ada:word@db/c")), 1).says("give PGPASSWORD");
    kubernetes.prints(&format!("{helm}ada@db:5432/c,coordinator.envFrom[0].secretRef.name=keys"));
    let standby = "pods --field-selector metadata.name=c-coordinator-1";
    eventually("its pod is admitted", || kubernetes.get(standby).len() == 1);
    let spec = &kubernetes.get(standby)[0]["spec"];
    assert_eq!([&spec["hostname"], &spec["subdomain"]], ["c-coordinator-1", "c-metrics"]);
    assert!(spec["containers"][0]["env"].to_string().contains("$(POD).c-metrics.batch.svc:7447"));
    assert_eq!(spec["initContainers"][0]["envFrom"], spec["containers"][0]["envFrom"]);
    kubernetes.prints(&format!("{kubectl} auth can-i patch secret/c-authority"));

    kubernetes.prints("helm uninstall --kube-as-user ada c");
    eventually("its pods have gone", || kubernetes.get("pods").is_empty());
    assert_eq!(kubernetes.get("persistentvolumeclaims").len(), 2);
}

#[test]
#[ignore = "needs root, etcd, Kubernetes and Helm"]
fn a_release_whose_pods_start_in_order_is_upgraded_and_can_then_change_that() {
    let kubernetes = Kubernetes::start();
    kubernetes.prints(NAMESPACE);
    let helm = "helm upgrade --install --kube-as-user ada --set image=localhost/cluster:1 c";
    let policies = kubernetes.prints(&format!(
        "policy() {{ kubectl get statefulset c-coordinator -o jsonpath='{{.spec.podManagementPolicy}} '; }}
         cp -r {DEPLOY}/helm earlier
         sed -i '/^  podManagementPolicy/d' earlier/templates/coordinator.yaml
         {helm} ./earlier >&2
         {helm} {DEPLOY}/helm >&2; policy
         kubectl delete statefulset c-coordinator --cascade=orphan >&2
         {helm} {DEPLOY}/helm >&2; policy"
    ));
    assert_eq!(policies, "OrderedReady Parallel ");
}

#[test]
fn a_crash_while_the_fleet_is_made_does_not_spoil_the_volume() {
    let sandbox = Sandbox::new();
    let prepare = |functions: &str| {
        sandbox.shell(&format!(
            "curl() {{ :; }}; {functions}; ADDRESS=127.0.0.1:7447 KUBERNETES_SERVICE_HOST=none \
             KUBERNETES_SERVICE_PORT=0 NAMESPACE=a RELEASE=b POD=b-0 STORE= AUTHORITY=none; \
             . {DEPLOY}/helm/files/prepare.sh"
        ))
    };
    // The authority comes before the admin.
    let crash = r#"cluster() { command cluster "$@"; rm -r "$CLUSTER_HOME/identity"; exit 9; }"#;
    ended(prepare(crash), 9);
    ended(prepare(":"), 0);
    assert_eq!(sandbox.listed("token list").len(), 1);
}

/// The guest finds the API server where pods expect it, and that finds the kubelet.
const NETWORK: [&str; 4] = [
    "-netdev",
    "user,id=n,net=10.96.0.0/24,hostfwd=tcp:127.0.0.1:10250-10.96.0.15:10250,\
     guestfwd=tcp:10.96.0.1:443-cmd:busybox nc 127.0.0.1 6443",
    "-device",
    "virtio-net-pci,netdev=n,romfile=",
];

/// `. .ci/containers && cargo test --test e2e real_kubelet -- --ignored`
#[test]
#[ignore = "takes minutes, and needs root, podman, qemu, etcd, Kubernetes and Helm"]
fn a_laptop_runs_a_job_on_a_real_kubelet_before_and_after_the_coordinators_pod_is_replaced() {
    let guest = Guest::new("operations/kubelet/node.sh", &["bash", "curl", CLUSTER]);
    let (kubernetes, laptop) = (Kubernetes::start(), Sandbox::new());
    let start = |bash: &mut Command, name: &str| {
        let script = format!("{TESTS}/operations/kubelet/{name}");
        Process::spawn(&mut kubernetes.enter(bash.args([&script, DEPLOY])))
    };
    let mut build = start(Command::new("bash").current_dir(guest.path("")), "build.sh");
    eventually_within(GUEST_DEADLINE, "the image is built", || build.has_exited());
    ended(build, 0);
    let mut node =
        Process::spawn(&mut kubernetes.enter(guest.boot().args(["-smp", "2"]).args(NETWORK)));
    let mut user = start(&mut laptop.program("bash"), "laptop.sh");
    eventually_within(GUEST_DEADLINE, "the jobs have run", || {
        assert!(!node.has_exited(), "the node is off");
        user.has_exited()
    });
    assert_eq!(ended(user, 0).stdout, "job 1: sent inside 65532\njob 2: sent inside 65532\n");
}
