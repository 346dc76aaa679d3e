# shellcheck shell=bash
# For a start.sh that puts nginx before a backend. Each instance has a folder of its own, as it would have a host.

folder=$(mktemp -d)
# Under root, nginx's workers run as `nobody`.
chmod 755 "$folder"
PATH=$PATH:/usr/sbin
socket=$folder/backend.sock
trap 'jobs -p | xargs kill; wait; rm -rf "$folder"' EXIT

# run_nginx DIRECTIVES: serves on $PORT, once the backend listens on $socket.
run_nginx() {
  until [[ -S $socket ]]; do sleep 0.02; done
  chmod 666 "$socket"
  cat >"$folder/nginx.conf" <<END
daemon off;
pid nginx.pid;
error_log stderr;
# The default of 512 would drop a part of a herd.
events { worker_connections 4096; }
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  proxy_cache_path cache keys_zone=pages:1m;
  server {
    listen 127.0.0.1:$PORT backlog=4096;
    location = /healthz { return 204; }
    location / { $1 }
  }
}
END
  nginx -e stderr -p "$folder" -c nginx.conf &
  wait
}
