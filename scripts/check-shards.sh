#!/usr/bin/env bash
# Submits the Job of `stampede attack --kubernetes 4` to a real Kubernetes control plane, runs each pod
# that it makes as a Docker container against a victim container, and checks the merged report.
# STAMPEDE names the binary. BASE_IMAGE, POSTGRES_IMAGE and REDIS_IMAGE override the images.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=examples/checks.sh
source "$root/examples/checks.sh"
need docker etcd kube-apiserver kube-controller-manager kubectl openssl jq python3

name=stampede-shards-$$
image=$name:test
database=postgres://postgres:for-the-check@postgres/postgres

remove_containers() {
  docker ps --all --quiet --filter "label=$name" | xargs -r docker rm --force --volumes >/dev/null
  docker network rm "$name" >/dev/null 2>&1 || true
  docker image rm "$image" >/dev/null 2>&1 || true
}
trap 'remove_containers; stop_servers' EXIT

container() { docker run --label "$name" --network "$name" "$@"; }
kubectl() { command kubectl --kubeconfig "$work/kubeconfig" --cache-dir "$work/cache" "$@"; }

start_victim() {
  mkdir -p "$work/image/target/release"
  cp "$stampede" "$work/image/target/release/stampede"
  cp "$root/Dockerfile" "$root/.dockerignore" "$work/image"
  docker build --quiet --tag "$image" ${BASE_IMAGE:+--build-arg BASE_IMAGE} "$work/image" >/dev/null
  [[ $(docker run --rm --entrypoint id "$image" -u) != 0 ]] || fail "the image runs as root"

  # With no way out, the herd can reach nothing but these containers.
  docker network create --internal "$name" >/dev/null
  container --detach --name "$name-postgres" --network-alias postgres --env POSTGRES_PASSWORD=for-the-check \
    "${POSTGRES_IMAGE:-postgres:17.6}" >/dev/null
  container --detach --network-alias redis "${REDIS_IMAGE:-redis:7.4.5}" >/dev/null
  await postgres docker exec "$name-postgres" pg_isready --host 127.0.0.1
  container --rm "$image" seed --database-url "$database" --query-time 20ms >"$work/seed.log" 2>&1 ||
    fail "seeding: $(cat "$work/seed.log")"
  start victim container --network-alias victim "$image" serve --strategy singleflight --listen 0.0.0.0:8080 \
    --database-url "$database" --redis-url redis://redis --ttl 1h
  await victim container --rm "$image" attack http://victim:8080/healthz --allow-remote --users 1 --require herd.ok==1
}

start_control_plane() {
  local etcd peer port token
  choose_port etcd
  choose_port peer
  choose_port port
  etcd=http://127.0.0.1:$etcd peer=http://127.0.0.1:$peer
  token=$(openssl rand -hex 16)
  echo "$token,check,check,system:masters" >"$work/tokens"
  openssl ecparam -name prime256v1 -genkey -noout -out "$work/accounts.key"
  start etcd etcd --data-dir "$work/etcd" --unsafe-no-fsync --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
  start kube-apiserver kube-apiserver --etcd-servers "$etcd" --cert-dir "$work/certs" --secure-port "$port" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-cluster-ip-range 10.0.0.0/24 --token-auth-file "$work/tokens" --service-account-issuer check \
    --service-account-key-file "$work/accounts.key" --service-account-signing-key-file "$work/accounts.key"
  cat >"$work/kubeconfig" <<END
apiVersion: v1
kind: Config
clusters: [{name: check, cluster: {server: "https://127.0.0.1:$port", certificate-authority: certs/apiserver.crt}}]
users: [{name: check, user: {token: "$token"}}]
contexts: [{name: check, context: {cluster: check, user: check}}]
current-context: check
END
  await kube-apiserver kubectl get --raw /readyz
  start kube-controller-manager kube-controller-manager --kubeconfig "$work/kubeconfig" --secure-port 0 \
    --leader-elect=false --controllers job,serviceaccount
  await kube-controller-manager kubectl get serviceaccount default
  kubectl label namespace default pod-security.kubernetes.io/enforce=restricted >/dev/null
}

has_four_pods() { [[ $(kubectl get pods --selector job-name=stampede --output name | wc -l) == 4 ]]; }

# run_pod NAME: plays the kubelet, which resolves the pod's variables and expands them in its arguments.
run_pod() {
  local arguments
  mapfile -t arguments < <(kubectl get pod "$1" --output json |
    jq -r --argjson secret "$(kubectl get secret stampede --output json)" --from-file "$root/scripts/pod-arguments.jq")
  container --detach --name "$name-$1" --read-only --tmpfs /tmp --cap-drop ALL --security-opt no-new-privileges \
    "$image" "${arguments[@]}" >/dev/null
}

run_job() {
  local pod pods start
  start=$(python3 -c 'import time; print(time.strftime("%FT%TZ", time.gmtime(time.time() + 15)))')
  "$stampede" attack http://victim:8080/trending --allow-remote --users 1000 --slo 30s \
    --redis-url redis://redis --expire 'stampede:{k:trending}' --database-url "$database" --match origin:trending \
    --stall stampede.orders --kubernetes 4 --image "$image" --start-at "$start" >"$work/job.yaml" 2>/dev/null
  ! grep -q for-the-check "$work/job.yaml" || fail "the Job holds the password"
  kubectl create --validate=strict --warnings-as-errors --filename "$work/job.yaml" >/dev/null
  await kube-controller-manager has_four_pods
  pods=$(kubectl get pods --selector job-name=stampede --output 'jsonpath={.items[*].metadata.name}')
  for pod in $pods; do run_pod "$pod"; done
  for pod in $pods; do
    docker wait "$name-$pod" >/dev/null
    # Both streams in one, as `kubectl logs` gives them.
    docker logs "$name-$pod" >"$work/$pod.log" 2>&1
    grep '^{' "$work/$pod.log" >"$work/$pod.jsonl" || fail "$pod has no history: $(cat "$work/$pod.log")"
  done
}

start_victim
start_control_plane
kubectl create secret generic stampede --from-literal "database-url=$database" >/dev/null
run_job

shards=("$work"/*.jsonl)
expect four-shards 0 '.outcome == "protected" and .origin.queries == 1 and .herd.ok == 1000
  and .generator.clock_offset_ms != null' report "${shards[@]}"
jq -r '"    p99 lateness \(.generator.late_p99_ms) ms, clocks \(.generator.clock_offset_ms) ms apart"' "$work/summary"
expect three-of-four 3 '.herd.scheduled == 750 and .doubts[0].problem == "shard 3 of 4 is missing"' report "${shards[@]:0:3}"
