#!/bin/bash
# Leaves in the guest's folder what its kubelet needs: the images, and the way to the API server.
# $1 is the repository's deploy/.
set -euxo pipefail

export CONTAINERS_CONF=$PWD/containers.conf
podman=(podman --root "$PWD/store" --runroot "$PWD/run" --tmpdir "$PWD/tmp" --storage-driver vfs)
"${podman[@]}" import -c 'ENV PATH=/usr/local/bin:/usr/bin:/bin' root.tar localhost/base:1
"${podman[@]}" import -c 'CMD ["/bin/sleep", "9999999"]' root.tar localhost/pause:1
mkdir context
cp cluster context/
"${podman[@]}" build --isolation chroot --pull=never --layers=false \
  --build-arg BASE=localhost/base:1 --file "$1/Containerfile" --tag localhost/cluster:1 context
"${podman[@]}" save --multi-image-archive --output images.tar localhost/{cluster,pause}:1

command -v kubelet >kubelet-path
kubectl config view --flatten | sed s/127.0.0.1:6443/10.96.0.1:443/ >kubeconfig
