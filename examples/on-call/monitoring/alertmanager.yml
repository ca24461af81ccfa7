# Alertmanager's route to the agent. Keep the receivers that page people, beside this one.
route:
  receiver: conatus
  group_by: [service, env, alertname]   # The agent needs `service` and `env` to be the same throughout a group.
  group_wait: 10s
  group_interval: 1m
receivers:
  - name: conatus
    webhook_configs:
      - url: http://127.0.0.1:6060/hooks/alerts
        send_resolved: true             # A restart that still waits for approval is then withdrawn.
        http_config:
          authorization:
            credentials_file: alerts-token   # It holds the value of ALERTS_TOKEN.
