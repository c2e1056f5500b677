# Each series has one value a minute.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a server is down when no sidecar has reached it for five minutes
    interval: 1m
    input_series:
      - { series: 'valetkey_server_up{job="j", instance="a", server="sentry"}', values: 1 0x10 }
      - { series: 'valetkey_server_up{job="j", instance="a", server="docs"}', values: 0x11 }
      - { series: 'valetkey_server_up{job="j", instance="b", server="docs"}', values: 1x11 }
    alert_rule_test:
      - { alertname: ValetkeyServerDown, eval_time: 5m, exp_alerts: [] }
      - alertname: ValetkeyServerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: j, server: sentry }
            exp_annotations:
              summary: No sidecar can use sentry. `valetkey doctor sentry` says why.

  - name: a failed refresh counts even if it is the first, but not if another succeeds
    interval: 1m
    input_series:
      - { series: 'valetkey_token_refreshes_total{job="j", server="sentry", outcome="error"}', values: 1x30 }
      - { series: 'valetkey_token_refreshes_total{job="j", server="sentry", outcome="ok"}', values: 0x30 }
      - { series: 'valetkey_token_refreshes_total{job="j", server="linear", outcome="error"}', values: 1x30 }
      - { series: 'valetkey_token_refreshes_total{job="j", server="linear", outcome="ok"}', values: 0 1x29 }
    alert_rule_test:
      - alertname: ValetkeyRefreshFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: j, server: sentry }
            exp_annotations:
              summary: The token of sentry cannot be refreshed. It may need `valetkey auth sentry`.
      - { alertname: ValetkeyRefreshFailing, eval_time: 20m, exp_alerts: [] }

  - name: a burst of refusals counts, but not a steady rate, a few, or allowed calls
    interval: 1m
    input_series:
      - { series: 'valetkey_calls_total{job="j", agent="burst", outcome="denied"}', values: _x40 50x10 }
      - { series: 'valetkey_calls_total{job="j", agent="steady", outcome="denied"}', values: 0+5x50 }
      - { series: 'valetkey_calls_total{job="j", agent="few", outcome="denied"}', values: _x40 3x10 }
      - { series: 'valetkey_calls_total{job="j", agent="busy", outcome="ok"}', values: _x40 900x10 }
    alert_rule_test:
      - alertname: ValetkeyRefusalsRising
        eval_time: 42m
        exp_alerts:
          - exp_labels: { severity: warning, job: j, agent: burst }
            exp_annotations:
              summary: burst is refused three times as often as before. The audit lines name the rules.

  - name: a failed reload counts until the mistake is mended
    interval: 1m
    input_series:
      - { series: 'valetkey_config_last_reload_successful{instance="a"}', values: 1 0x40 1x5 }
    alert_rule_test:
      - { alertname: ValetkeyReloadFailing, eval_time: 2m, exp_alerts: [] }
      - alertname: ValetkeyReloadFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a runs on an older configuration. Its log names the mistake in the new one.
      - { alertname: ValetkeyReloadFailing, eval_time: 44m, exp_alerts: [] }

  - name: one dropped audit line counts
    interval: 1m
    input_series:
      - { series: 'valetkey_audit_lines_dropped_total{instance="a"}', values: 0x4 1x5 }
    alert_rule_test:
      - { alertname: ValetkeyAuditLinesLost, eval_time: 4m, exp_alerts: [] }
      - alertname: ValetkeyAuditLinesLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a drops audit lines, because its standard output is not being read.
