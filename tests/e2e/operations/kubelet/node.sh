#!/bin/bash
# Runs in the guest: a kubelet with the image in /mnt, for the control plane that qemu leads to.
set -euxo pipefail

hostname node
ip address add 10.96.0.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.96.0.2
for folder in /var/lib /var/log /etc/cni; do mount -t tmpfs tmp $folder; done
install -d -o 65532 /run/volume

# Its pods share its network, so it needs only to seem to have one for them.
mkdir /etc/cni/net.d
echo '{"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}' \
  >/etc/cni/net.d/none.conflist
cat >/run/containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
END
containerd --config /run/containerd.toml >/mnt/containerd.log 2>&1 &
until ctr --namespace k8s.io images import /mnt/images.tar; do sleep 1; done

cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /run/plugins
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
authorization: {mode: AlwaysAllow}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
END
# By this name the API server finds its port, which qemu forwards.
"$(cat /mnt/kubelet-path)" --config /run/kubelet.yaml --kubeconfig /mnt/kubeconfig \
  --hostname-override localhost --node-ip 10.96.0.15
