# For `promtool test rules`: the shipped alerts at their own pace.
rule_files:
  - ../../fleet/alerts.yml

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
