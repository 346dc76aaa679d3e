# promtool test rules grafana/prometheus/alerts.test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1s
tests:
  - name: a spike of one sample is a stampede for a minute, and only in its own run
    interval: 250ms
    input_series:
      - { series: 'stampede_origin_queries_running{run="naive"}', values: 0x40 20 0x400 }
      - { series: 'stampede_origin_queries_running{run="xfetch"}', values: 0x40 1x3 0x400 }
    alert_rule_test:
      - { alertname: CacheStampede, eval_time: 10s }
      - alertname: CacheStampede
        eval_time: 11s
        exp_alerts:
          - exp_labels: { run: naive, severity: critical }
            exp_annotations: &stampede
              summary: 20 origin queries ran at once
              description: Misses are reaching the database together. Coalesce them, or refresh before expiry.
      - { alertname: CacheStampede, eval_time: 75s }

  - name: scraped instances add up only when their queries overlap
    interval: 1s
    input_series:
      - { series: 'stampede_origin_queries_running{job="shop", instance="a"}', values: 10 0 0 10 0 }
      - { series: 'stampede_origin_queries_running{job="shop", instance="b"}', values: 0 10 0 10 0 }
    alert_rule_test:
      - { alertname: CacheStampede, eval_time: 2s }
      - alertname: CacheStampede
        eval_time: 4s
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: *stampede

  - name: a pool is exhausted by new timeouts, not by old ones or a restart
    interval: 15s
    input_series:
      - { series: 'stampede_pool_timeouts_total{job="shop", instance="a"}', values: 7 7 0 0 0 40x10 }
      - { series: 'stampede_pool_timeouts_total{job="shop", instance="b"}', values: 0x15 }
    alert_rule_test:
      - { alertname: PoolExhausted, eval_time: 60s }
      - alertname: PoolExhausted
        eval_time: 75s
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations:
              summary: Requests timed out waiting for a database connection
              description: Routes that share the pool fail too. Find what holds the connections before adding more.
      - { alertname: PoolExhausted, eval_time: 150s }

  - name: a warmer is overdue after 1.15 intervals in which no instance warmed
    interval: 5s
    input_series:
      - { series: 'stampede_warmer_last_success_timestamp_seconds{job="shop", instance="a"}', values: 0x20 }
      - series: 'stampede_warmer_last_success_timestamp_seconds{job="shop", instance="b"}'
        values: 0x3 20x3 40x12
      - { series: 'stampede_warmer_interval_seconds{job="shop", instance="a"}', values: 20x20 }
      - { series: 'stampede_warmer_interval_seconds{job="shop", instance="b"}', values: 20x20 }
    alert_rule_test:
      - { alertname: WarmerOverdue, eval_time: 35s }
      - { alertname: WarmerOverdue, eval_time: 64s }
      - alertname: WarmerOverdue
        eval_time: 65s
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations:
              summary: The cache warmer has been silent for 25s
              description: The entry will expire under load. Restart the warmer before its TTL runs out.

  - name: write-behind lag must last, and clears when the queue drains
    interval: 1s
    input_series:
      - series: 'stampede_write_behind_lag_seconds{run="slow", instance="0"}'
        values: 0 6 6 0 0 6+1x9 0x5
    alert_rule_test:
      - { alertname: WriteBehindLagging, eval_time: 7s }
      - alertname: WriteBehindLagging
        eval_time: 10s
        exp_alerts:
          - exp_labels: { run: slow, severity: warning }
            exp_annotations:
              summary: Postgres is 11s behind acknowledged writes
              description: These writes are only in Redis, and are lost if it is. Check the flusher and Postgres.
      - { alertname: WriteBehindLagging, eval_time: 16s }
