# Prometheus alert rules for valetkey. `promtool test rules alerts.test.yaml` tests them.
#
# increase() misses the count with which a series appears, and a sidecar may live for only minutes.
# So the rules count a new series in full: (x unless x offset 15m) or increase(x[15m]).
groups:
  - name: valetkey
    rules:
      - alert: ValetkeyServerDown
        expr: max by (job, server) (valetkey_server_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No sidecar can use {{ $labels.server }}. `valetkey doctor {{ $labels.server }}` says why.

      - alert: ValetkeyRefreshFailing
        expr: |
          sum by (job, server) (
            (valetkey_token_refreshes_total{outcome="error"} unless valetkey_token_refreshes_total offset 15m)
            or increase(valetkey_token_refreshes_total{outcome="error"}[15m])
          ) > 0
          unless
          sum by (job, server) (
            (valetkey_token_refreshes_total{outcome="ok"} unless valetkey_token_refreshes_total offset 15m)
            or increase(valetkey_token_refreshes_total{outcome="ok"}[15m])
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The token of {{ $labels.server }} cannot be refreshed. It may need `valetkey auth {{ $labels.server }}`.

      - record: job_agent:valetkey_refusals:increase15m
        expr: |
          sum by (job, agent) (
            (valetkey_calls_total{outcome="denied"} unless valetkey_calls_total offset 15m)
            or increase(valetkey_calls_total{outcome="denied"}[15m])
          )

      - alert: ValetkeyRefusalsRising
        expr: |
          job_agent:valetkey_refusals:increase15m > 10
          unless
          job_agent:valetkey_refusals:increase15m < 3 * (job_agent:valetkey_refusals:increase15m offset 15m)
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.agent }} is refused three times as often as before. The audit lines name the rules.'

      - alert: ValetkeyReloadFailing
        expr: valetkey_config_last_reload_successful == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} runs on an older configuration. Its log names the mistake in the new one.'

      - alert: ValetkeyAuditLinesLost
        expr: increase(valetkey_audit_lines_dropped_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} drops audit lines, because its standard output is not being read.'
