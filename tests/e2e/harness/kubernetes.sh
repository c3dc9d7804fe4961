#!/bin/bash
# A Kubernetes control plane in the current folder, until its standard input ends. It is the first
# process of namespaces that have only loopback, so all that it starts ends with it.
set -euo pipefail

ip link set lo up
openssl genrsa -out accounts.key 2048 2>/dev/null
echo 'admin-token,admin,1,system:masters' >tokens

etcd --data-dir etcd >etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs \
  --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
  --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
  --service-account-issuer=https://localhost --service-account-key-file=accounts.key \
  --service-account-signing-key-file=accounts.key >apiserver.log 2>&1 &

export KUBECONFIG=$PWD/kubeconfig KUBECACHEDIR=$PWD/cache
cat >kubeconfig <<END
{apiVersion: v1, kind: Config, current-context: test,
 clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443",
                                   certificate-authority: "$PWD/certs/apiserver.crt"}}],
 users: [{name: admin, user: {token: admin-token}}],
 contexts: [{name: test, context: {cluster: test, user: admin}}]}
END
chmod 600 kubeconfig

await() {
  until kubectl "$@" >/dev/null 2>&1; do
    ((SECONDS < 300)) || { tail ./*.log >&2; exit 1; }
    sleep 0.5
  done
}

await get --raw /readyz
kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
  --service-account-private-key-file=accounts.key --root-ca-file=certs/apiserver.crt \
  --flex-volume-plugin-dir="$PWD/flex" >controllers.log 2>&1 &
kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 >scheduler.log 2>&1 &
await get serviceaccount default

echo ready
exec cat
