//! The Helm chart and the Containerfile, against a real API server and a real kubelet.

use std::process::Command;

use crate::harness::{
    guest::{GUEST_DEADLINE, Guest},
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
    kubernetes.prints("helm uninstall --kube-as-user ada c");
    eventually("its pods have gone", || kubernetes.get("pods").is_empty());
    assert_eq!(kubernetes.get("persistentvolumeclaims").len(), 1);
}

const BUILD: &str = r#"export CONTAINERS_CONF=$PWD/containers.conf
    podman() { command podman --root "$PWD/store" --runroot "$PWD/run" --tmpdir "$PWD/tmp" --storage-driver vfs "$@"; }
    podman import -c 'ENV PATH=/usr/local/bin:/usr/bin:/bin' root.tar localhost/base:1
    podman import -c 'CMD ["/bin/sleep", "9999999"]' root.tar localhost/pause:1
    mkdir context; cp cluster context/
    podman build --isolation chroot --pull=never --build-arg BASE=localhost/base:1 \
      --file "$1/Containerfile" --tag localhost/cluster:1 context
    podman save --multi-image-archive --output images.tar localhost/{cluster,pause}:1
    command -v kubelet >kubelet-path
    kubectl config view --flatten | sed s/127.0.0.1:6443/10.96.0.1:443/ >kubeconfig"#;

/// The guest finds the API server where pods expect it, and that finds the kubelet.
const NETWORK: [&str; 4] = [
    "-netdev",
    "user,id=n,net=10.96.0.0/24,hostfwd=tcp:127.0.0.1:10250-10.96.0.15:10250,\
     guestfwd=tcp:10.96.0.1:443-cmd:busybox nc 127.0.0.1 6443",
    "-device",
    "virtio-net-pci,netdev=n,romfile=",
];

/// With no network plugin, pods share the node's network, and find each other on its loopback.
const INSTALL: &str = r#"kubectl apply -f - <<<'{"apiVersion": "v1", "kind": "PersistentVolume",
      "metadata": {"name": "disk"}, "spec": {"capacity": {"storage": "50Gi"},
      "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/run/volume"}}}'
    until kubectl wait --for condition=Ready node/localhost; do sleep 1; done
    helm install c "$1/helm" --wait --timeout 15m --set image=localhost/cluster:1,imagePullPolicy=Never \
      --set={coordinator,agents}.pod.hostNetwork=true,coordinator.address=127.0.0.1:7447 \
      --set agents.replicas=1,agents.cpus=1,agents.memory=512Mi"#;

const FROM_A_LAPTOP: &str = r#"kubectl port-forward c-coordinator-0 17447:7447 >&2 &
    trap 'kill $!' EXIT
    until [ "$(ss -Hlt sport 17447)" ]; do sleep 1; done
    [ -e "$CLUSTER_HOME" ] || kubectl exec c-coordinator-0 -- cluster token create --role user |
      cluster join --address 127.0.0.1:17447 -
    echo sent >a
    cluster submit --in {} --out {}.out -c '{ cat {} /etc/place; id -u; } >{}.out' a
    cat a.out; rm a.out; cluster status last --json | jq .id"#;

/// `. .ci/containers && cargo test --test e2e real_kubelet -- --ignored`
#[test]
#[ignore = "takes minutes, and needs root, podman, qemu, etcd, Kubernetes and Helm"]
fn a_laptop_runs_a_job_on_a_real_kubelet_before_and_after_the_coordinators_pod_is_replaced() {
    let guest = Guest::new(include_str!("kubelet.sh"), &["bash", "curl", CLUSTER]);
    let (kubernetes, laptop) = (Kubernetes::start(), Sandbox::new());
    let run = |mut bash: Command, script: &str| {
        bash.args(["-euo", "pipefail", "-c", script, "bash", DEPLOY]);
        let mut process = Process::spawn(&mut kubernetes.enter(&bash));
        eventually_within(GUEST_DEADLINE, script, || process.has_exited());
        ended(process, 0).stdout
    };
    let mut builder = Command::new("bash");
    builder.current_dir(guest.path(""));
    run(builder, BUILD);
    let _node =
        Process::spawn(&mut kubernetes.enter(guest.boot().args(["-smp", "2"]).args(NETWORK)));
    run(laptop.program("bash"), INSTALL);
    assert_eq!(run(laptop.program("bash"), FROM_A_LAPTOP), "sent\ninside\n65532\n1\n");

    let replace = "kubectl delete pod c-coordinator-0
        until kubectl wait --for condition=Ready pod/c-coordinator-0; do sleep 1; done";
    run(laptop.program("bash"), replace);
    assert_eq!(run(laptop.program("bash"), FROM_A_LAPTOP), "sent\ninside\n65532\n2\n");
}
