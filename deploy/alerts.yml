# Prometheus alert rules. Add this file to rule_files, and scrape the gateways as the job "gatepost".
groups:
  - name: gatepost
    rules:
      - alert: GatepostDown
        expr: up{job="gatepost"} == 0 or absent(up{job="gatepost"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A gateway does not answer its scrape.
      - alert: GatepostRefusingCalls
        expr: gatepost_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A gateway cannot authenticate or audit, and refuses every call. Run `gatepost doctor`.
      - alert: GatepostControlOutages
        expr: sum by (instance) (increase(gatepost_calls_total{outcome="control_unavailable"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Calls were refused because the control database could not be used.
      - alert: GatepostInternalErrors
        expr: sum by (instance) (increase(gatepost_calls_total{outcome="internal_error"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A call met a bug. The log has its traceback.
      - alert: GatepostTenantDatabaseUnavailable
        expr: sum by (tenant) (rate(gatepost_calls_total{outcome="database_unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenant's database cannot be reached. Run `gatepost db check`.
      - alert: GatepostTenantAtItsLimits
        expr: >
          sum by (tenant) (rate(gatepost_calls_total{outcome=~"rate_limited|busy"}[5m]))
          / sum by (tenant) (rate(gatepost_calls_total[5m])) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Over a quarter of a tenant's calls are refused. An agent may be looping.
      - alert: GatepostLogLinesDropped
        expr: delta(gatepost_log_lines_dropped[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Nobody reads a gateway's stderr fast enough. The audit log is not affected.
