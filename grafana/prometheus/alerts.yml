# These work on a run's samples and on a scrape of the service's /metrics alike.
# The 1m windows hold an alert for long enough to be sent, since a stampede can be over in a second.
groups:
  - name: stampede
    rules:
      - alert: CacheStampede
        # Instances are added up at each moment, or queries that merely took turns would count as overlapping.
        expr: max_over_time((sum without (instance) (stampede_origin_queries_running))[1m:250ms]) > 10
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} origin queries ran at once"
          description: Misses are reaching the database together. Coalesce them, or refresh before expiry.

      - alert: PoolExhausted
        expr: sum without (instance) (increase(stampede_pool_timeouts_total[1m])) > 0
        labels:
          severity: critical
        annotations:
          summary: Requests timed out waiting for a database connection
          description: Routes that share the pool fail too. Find what holds the connections before adding more.

      - alert: WarmerOverdue
        # One instance warms at a time, so the least silence counts. It is measured at the time of the
        # sample, because the delay of a scrape is not the warmer's.
        expr: >
          min without (instance) (
            timestamp(stampede_warmer_last_success_timestamp_seconds)
            - stampede_warmer_last_success_timestamp_seconds
          ) > 1.15 * max without (instance) (stampede_warmer_interval_seconds)
        labels:
          severity: warning
        annotations:
          summary: "The cache warmer has been silent for {{ $value | humanizeDuration }}"
          description: The entry will expire under load. Restart the warmer before its TTL runs out.

      - alert: WriteBehindLagging
        expr: max without (instance) (stampede_write_behind_lag_seconds) > 5
        for: 5s
        labels:
          severity: warning
        annotations:
          summary: "Postgres is {{ $value | humanizeDuration }} behind acknowledged writes"
          description: These writes are only in Redis, and are lost if it is. Check the flusher and Postgres.
