# Prometheus alert rules for the metrics of package promlimit.
groups:
  - name: ratelimit
    rules:
      - alert: RateLimitBackendDown
        expr: ratelimit_backend_outages_active > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use its rate limit backend"
          description: Limits are not shared between instances. Each policy follows its OnOutage.

      # The minimum of one refusal a second prevents alerts from an idle service.
      - alert: RateLimitRefusingMany
        expr: |
          sum by (job, policy) (rate(ratelimit_decisions_total{outcome="refused"}[5m])) > 1
          and
          sum by (job, policy) (rate(ratelimit_decisions_total{outcome="refused"}[5m]))
            / sum by (job, policy) (rate(ratelimit_decisions_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Policy {{ $labels.policy }} refuses over 10% of its requests"
          description: Either a client has a high request rate, or the limit is too low.
