#!/bin/bash
# Does what docs/kubernetes.md shows, and prints what two jobs gave. $1 is the repository's deploy/.
set -euxo pipefail

finish() {
  [ $? = 0 ] || { kubectl get events; kubectl logs --all-containers -l app.kubernetes.io/name; } >&2
  jobs -p | xargs --no-run-if-empty kill
}
trap finish EXIT

await_ready() { until kubectl wait --for condition=Ready "$1" >&2; do sleep 2; done; }
forward() {
  kubectl port-forward c-coordinator-0 17447:7447 >&2 &
  until [ "$(ss -Hlt sport 17447)" ]; do sleep 0.2; done
}
run_a_job() {
  echo sent >a
  cluster submit --in {} --out {}.out -c '{ cat {} /etc/place; id -u; } >{}.out' a
  echo "job $(cluster status last --json | jq .id): $(xargs <a.out)"
  rm a.out
}

kubectl apply --filename - >&2 <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 50Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /run/volume}}
END
await_ready node/localhost
# With no network plugin, pods share the node's network, and find each other on its loopback.
helm install c "$1/helm" --wait --timeout 15m --set image=localhost/cluster:1,imagePullPolicy=Never \
  --set={coordinator,agents}.pod.hostNetwork=true,coordinator.address=127.0.0.1:7447 \
  --set agents.replicas=1,agents.cpus=1,agents.memory=512Mi >&2

forward
kubectl exec c-coordinator-0 -- cluster token create --role user |
  cluster join --address 127.0.0.1:17447 -
run_a_job

kill $!
wait $! || true
kubectl delete pod c-coordinator-0 >&2
await_ready pod/c-coordinator-0
forward
run_a_job
