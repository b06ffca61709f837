rule_files:
  - ../../docs/alerts.yml

tests:
  - name: a sustained outage alerts until it ends, and a transient one does not
    interval: 1m
    input_series:
      - series: ratelimit_backend_outages_active{instance="sustained"}
        values: 0 1 1 1 1 0
      - series: ratelimit_backend_outages_active{instance="transient"}
        values: 0 0 0 1 0 0
    alert_rule_test:
      - alertname: RateLimitBackendDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: sustained, severity: critical}
            exp_annotations:
              summary: sustained cannot use its rate limit backend
              description: Limits are not shared between instances. Each policy follows its OnOutage.
      - alertname: RateLimitBackendDown
        eval_time: 5m

  - name: refusals alert only above the duration, rate and ratio thresholds
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", policy="high_ratio", outcome="allowed", source="backend"}
        values: 0+600x20
      - series: ratelimit_decisions_total{job="shop", policy="high_ratio", outcome="refused", source="backend"}
        values: 0+45x20
      - series: ratelimit_decisions_total{job="shop", policy="high_ratio", outcome="refused", source="local_refusal"}
        values: 0+45x20
      - series: ratelimit_decisions_total{job="shop", policy="low_ratio", outcome="allowed", source="backend"}
        values: 0+6000x20
      - series: ratelimit_decisions_total{job="shop", policy="low_ratio", outcome="refused", source="backend"}
        values: 0+120x20
      - series: ratelimit_decisions_total{job="shop", policy="low_rate", outcome="refused", source="backend"}
        values: 0+5x20
      - series: ratelimit_decisions_total{job="shop", policy="dry_run", outcome="would_refuse", source="backend"}
        values: 0+600x20
    alert_rule_test:
      - alertname: RateLimitRefusingMany
        eval_time: 8m
      - alertname: RateLimitRefusingMany
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: shop, policy: high_ratio, severity: warning}
            exp_annotations:
              summary: Policy high_ratio refuses over 10% of its requests
              description: Either a client has a high request rate, or the limit is too low.
