# Prometheus's rules. The runbooks read the recorded series, so fit these expressions to your services' own metrics.
groups:
  - name: on-call
    rules:
      - record: service:errors:percent
        # A service that has never failed has no series of errors, which must read as 0 and not as missing.
        expr: |
          100 * (
            sum by (service, env) (rate(http_requests_total{code=~"5.."}[2m]))
            or 0 * sum by (service, env) (rate(http_requests_total[2m]))
          ) / sum by (service, env) (rate(http_requests_total[2m]))
      - record: service:pool_used:percent
        expr: 100 * max by (service, env) (db_pool_connections_used / db_pool_connections_max)
      - record: service:disk_used:percent
        expr: 100 * max by (service, env) (disk_used_bytes / disk_size_bytes)

      - alert: HighErrorRate
        expr: service:errors:percent > 5
        for: 1m
        labels: { severity: page }
        annotations: { summary: More than 5% of requests fail. }
      - alert: ConnectionPoolFull
        expr: service:pool_used:percent > 90
        for: 1m
        labels: { severity: page }
        annotations: { summary: More than 90% of the database connections are in use. }
      - alert: DiskFillingUp
        expr: service:disk_used:percent > 85
        for: 1m
        labels: { severity: ticket }
        annotations: { summary: More than 85% of the disk is used. }
