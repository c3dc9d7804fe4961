#!/bin/bash
# Runs before each start of the coordinator. The first time, it creates the fleet and a token for
# agents. Each time, it puts that token in their Secret.
set -euo pipefail
umask 077

if [ ! -e "$CLUSTER_HOME/identity/address" ]; then
  # Made aside, since a crash would leave half a fleet, which can neither start nor be made again.
  rm -rf "$CLUSTER_HOME.new"
  CLUSTER_HOME=$CLUSTER_HOME.new cluster init --quiet --address "$ADDRESS" --name admin
  mv -T "$CLUSTER_HOME.new" "$CLUSTER_HOME"
  sync "$CLUSTER_HOME/.."
fi
if [ "$(cat "$CLUSTER_HOME/identity/address")" != "$ADDRESS" ]; then
  echo "the fleet on this volume is at $(cat "$CLUSTER_HOME/identity/address"), not $ADDRESS" >&2
  exit 2
fi

token=$CLUSTER_HOME/agent-token
if [ ! -s "$token" ]; then
  cluster token create --role agent --uses 1000000000 --ttl 3650d >"$token.new"
  sync "$token.new"
  mv "$token.new" "$token"
fi

host=$KUBERNETES_SERVICE_HOST
[[ $host != *:* ]] || host=[$host]
curl --silent --show-error --fail --max-time 60 --output /dev/null --cacert /account/ca.crt \
  --request PATCH --header 'Content-Type: application/merge-patch+json' \
  --header @<(echo "Authorization: Bearer $(cat /account/token)") \
  --data @<(echo "{\"stringData\": {\"token\": \"$(cat "$token")\"}}") \
  "https://$host:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$NAMESPACE/secrets/$SECRET"
