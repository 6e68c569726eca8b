# For `promtool test rules`: the shipped alerts at their own pace.
rule_files:
  - ../../../fleet/alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="alloctrace", instance="a"}'
        values: 1x40
      - series: 'up{job="alloctrace", instance="gone"}'
        values: 1x20 0x20
      - series: 'alloctrace_build_info{job="alloctrace", instance="a"}'
        values: 1x40
      - series: 'alloctrace_service_rising_processes{job="alloctrace", instance="a", service="leak"}'
        values: 0x10 1x30
      - series: 'alloctrace_service_rising_processes{job="alloctrace", instance="a", service="cache"}'
        values: 0x20 1x10 0x10
      - series: 'alloctrace_service_limit_usage_ratio{job="alloctrace", instance="a", service="full", limit="cgroup"}'
        values: 0.95x40
      - series: 'alloctrace_service_limit_usage_ratio{job="alloctrace", instance="a", service="roomy", limit="cgroup"}'
        values: 0.85x40
      - series: 'alloctrace_service_oom_kills_total{job="alloctrace", instance="a", service="killed"}'
        values: 0x25 1x15
      - series: 'alloctrace_service_oom_kills_total{job="alloctrace", instance="a", service="unseen"}'
        values: _x25 1x15
      - series: 'alloctrace_service_oom_kills_total{job="alloctrace", instance="a", service="long ago"}'
        values: 3x40
      - series: 'alloctrace_lost_total{job="alloctrace", instance="a", kind="events"}'
        values: 5x25 9x15
      - series: 'alloctrace_lost_total{job="alloctrace", instance="a", kind="blocks"}'
        values: 5x40
    promql_expr_test:
      - expr: count by (alertname, service, kind) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="AlloctraceLimitNear", service="full"}', value: 1}
      - expr: count by (alertname, service, kind) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="AlloctraceLeak", service="leak"}', value: 1}
          - {labels: '{alertname="AlloctraceLimitNear", service="full"}', value: 1}
          - {labels: '{alertname="AlloctraceOomKill", service="killed"}', value: 1}
          - {labels: '{alertname="AlloctraceOomKill", service="unseen"}', value: 1}
          - {labels: '{alertname="AlloctraceDataLoss", kind="events"}', value: 1}
          - {labels: '{alertname="AlloctraceDown"}', value: 1}

  - interval: 1m
    input_series:
      - series: 'alloctrace_build_info{job="alloctrace", instance="a"}'
        values: 1x150
      - series: 'alloctrace_service_oom_kills_total{job="alloctrace", instance="a", service="back and killed"}'
        values: 0x10 _x120 1x19
      - series: 'alloctrace_service_oom_kills_total{job="alloctrace", instance="a", service="back"}'
        values: 1x10 _x120 1x19
      - series: 'alloctrace_service_limit_usage_ratio{instance="a", service="a b", limit="data"}'
        values: 1x10
      - series: 'alloctrace_service_limit_usage_ratio{instance="a", service="other", limit="data"}'
        values: 1x10
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
        eval_time: 135m
        exp_samples:
          - {labels: '{alertname="AlloctraceOomKill", service="back and killed"}', value: 1}
      - expr: ALERTS
        eval_time: 150m
        exp_samples: []
    alert_rule_test:
      - alertname: AlloctraceLimitNear
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, service: a b, limit: data}
            exp_annotations:
              summary: a b on a is at 100% of its data limit
              description: /report?service=a+b on a shows who holds the memory.
          - exp_labels: {severity: critical, instance: a, service: other, limit: data}
            exp_annotations:
              summary: other on a is at 100% of its data limit
              description: /report on a shows who holds the memory.
