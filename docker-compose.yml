# Prometheus and Grafana for watching runs: `make up`, `make down`. See docs/demonstration.md.
# Nothing here has a login, so every port stays on loopback.
services:
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command:
      - --config.file=/etc/stampede/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=7d
      - --web.enable-remote-write-receiver
    ports:
      - "127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"
    volumes:
      - ./grafana/prometheus:/etc/stampede:ro,z
      - prometheus:/prometheus
    healthcheck:
      test: ["CMD", "wget", "-q", "-Y", "off", "-O", "/dev/null", "http://127.0.0.1:9090/-/ready"]
      interval: 2s
      retries: 30

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.1}
    depends_on:
      - prometheus
    environment:
      # Docker may pass the host's proxy in, and that cannot reach Prometheus.
      NO_PROXY: prometheus
      no_proxy: prometheus
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: 1s
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/stampede/dashboards/live.json
    ports:
      - "127.0.0.1:${GRAFANA_PORT:-3000}:3000"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro,z
      - ./grafana/dashboards:/etc/stampede/dashboards:ro,z
    healthcheck:
      test: ["CMD", "wget", "-q", "-Y", "off", "-O", "/dev/null", "http://127.0.0.1:3000/api/health"]
      interval: 2s
      retries: 60

  # For playing with `stampede serve` by hand. `stampede run` starts servers of its own.
  postgres:
    profiles: [playground]
    image: ${POSTGRES_IMAGE:-postgres:17.6}
    environment:
      POSTGRES_USER: stampede
      POSTGRES_PASSWORD: stampede
      POSTGRES_DB: stampede
    shm_size: 256m
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    healthcheck:
      # Over TCP, because the image first starts a server that has none.
      test: ["CMD", "pg_isready", "-q", "-h", "127.0.0.1", "-U", "stampede"]
      interval: 2s
      retries: 30

  redis:
    profiles: [playground]
    image: ${REDIS_IMAGE:-redis:7.4.5}
    ports:
      - "127.0.0.1:${REDIS_PORT:-6379}:6379"
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
      retries: 30

volumes:
  prometheus:
