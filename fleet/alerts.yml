groups:
  - name: alloctrace
    rules:
      # The daemon has already seen it rise through a whole growth_window, and tells a leak from a
      # sawtooth. The wait lets a cache that is filling up finish.
      - alert: AlloctraceLeak
        expr: alloctrace_service_rising_processes > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} keeps growing"
          description: >-
            The growth view of
            /report{{ if ne $labels.service "other" }}?service={{ $labels.service | urlquery }}{{ end }}
            on {{ $labels.instance }} shows which stacks.

      - alert: AlloctraceLimitNear
        expr: alloctrace_service_limit_usage_ratio > 0.9
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.service }} on {{ $labels.instance }} is at
            {{ $value | humanizePercentage }} of its {{ $labels.limit }} limit
          description: >-
            /report{{ if ne $labels.service "other" }}?service={{ $labels.service | urlquery }}{{ end }}
            on {{ $labels.instance }} shows who holds the memory.

      # The second part is for a service that was killed as it came back after a pause, and the
      # third for one that was killed before any scrape had seen it.
      - alert: AlloctraceOomKill
        expr: >-
          increase(alloctrace_service_oom_kills_total[15m]) > 0
          or alloctrace_service_oom_kills_total
            > last_over_time(alloctrace_service_oom_kills_total[6h] offset 15m)
          or (
            (alloctrace_service_oom_kills_total > 0
              unless last_over_time(alloctrace_service_oom_kills_total[6h] offset 15m))
            and on (job, instance) alloctrace_build_info offset 15m
          )
        labels:
          severity: critical
        annotations:
          summary: "The OOM killer ended a process of {{ $labels.service }} on {{ $labels.instance }}"
          description: The page at / on {{ $labels.instance }} has its dump.

      - alert: AlloctraceDataLoss
        expr: increase(alloctrace_lost_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "alloctraced on {{ $labels.instance }} is losing data: {{ $labels.kind }}"
          description: >-
            Its figures may be wrong or incomplete. For events, raise buffer_bytes; for blocks and
            evictions, memory_cap; for dumps, see its log.

      - alert: AlloctraceDown
        expr: up{job="alloctrace"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "alloctraced on {{ $labels.instance }} cannot be scraped"

      - alert: AlloctraceRestricted
        expr: alloctrace_restricted == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "alloctraced on {{ $labels.instance }} shows Prometheus only its own processes"
          description: Give Prometheus the daemon's token, or put it in the daemon's access group.
