#!/bin/bash
# Runs before each start of a coordinator. The first pod's first start creates the fleet and a token
# for agents, and each of its starts puts that token in their Secret. With a $STORE, it moves its
# state there once, and the other pods get the authority through a second Secret.
set -euo pipefail
umask 077

own_authority=$CLUSTER_HOME/coordinator/authority
token=$CLUSTER_HOME/agent-token

# Takes the Secret's name, and the members of its data in JSON.
fill_secret() {
  local host=$KUBERNETES_SERVICE_HOST
  [[ $host != *:* ]] || host=[$host]
  curl --silent --show-error --fail --max-time 60 --output /dev/null --cacert /account/ca.crt \
    --request PATCH --header 'Content-Type: application/merge-patch+json' \
    --header @<(echo "Authorization: Bearer $(cat /account/token)") \
    --data @<(echo "{\"data\": {$2}}") \
    "https://$host:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$NAMESPACE/secrets/$RELEASE-$1"
}
# Takes a name, and the file that has its value if that is not its namesake.
member() { echo "\"$1\": \"$(base64 --wrap 0 "${2:-$1}")\""; }

if [ ! -e "$own_authority/key.pem" ]; then
  # Made aside, since a crash would leave half a fleet, which can neither start nor be made again.
  rm -rf "$CLUSTER_HOME.new"
  if [[ $POD == *-0 && ! -e $AUTHORITY/key.pem ]]; then
    CLUSTER_HOME=$CLUSTER_HOME.new cluster init --quiet --address "$ADDRESS" --name admin
  else
    [ -e "$AUTHORITY/key.pem" ] || echo "waiting for the first pod to share the authority" >&2
    until [ -e "$AUTHORITY/key.pem" ]; do sleep 1; done
    copy=$CLUSTER_HOME.new/coordinator/authority
    mkdir -p "$copy"
    install --mode 600 "$AUTHORITY"/{certificate.pem,terms.toml,key.pem} "$copy"
    sync "$copy"/*
  fi
  mv -T "$CLUSTER_HOME.new" "$CLUSTER_HOME"
  sync "$CLUSTER_HOME/.."
fi

# Only the pod that created the fleet has an admin, and a store to move.
if [ -e "$CLUSTER_HOME/identity/address" ]; then
  if [ "$(cat "$CLUSTER_HOME/identity/address")" != "$ADDRESS" ]; then
    echo "the fleet on this volume is at $(cat "$CLUSTER_HOME/identity/address"), not $ADDRESS" >&2
    exit 2
  fi
  if [ ! -e "$CLUSTER_HOME/coordinator/shared-store" ]; then
    if [ ! -s "$token" ]; then
      cluster token create --role agent --uses 1000000000 --ttl 3650d >"$token.new"
      sync "$token.new"
      mv "$token.new" "$token"
    fi
    [ -z "$STORE" ] || cluster migrate --store "$STORE" --blobs "$BLOBS"
  fi
fi

[ ! -s "$token" ] || fill_secret agent-token "$(printf %s "$(cat "$token")" | member token -)"
if [ -n "$STORE" ] && [ ! -e "$AUTHORITY/key.pem" ]; then
  cd "$own_authority"
  fill_secret authority "$(member key.pem), $(member terms.toml), $(member certificate.pem)"
fi
