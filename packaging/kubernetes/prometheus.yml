# Scrapes the DaemonSet's pods. Merge it into the prometheus.yml of a Prometheus in the cluster, which
# may list the pods of the namespace alloctrace. The alerts are in fleet/alerts.yml.
scrape_configs:
  - job_name: alloctrace
    scrape_interval: 30s
    authorization:
      credentials_file: /etc/prometheus/alloctrace.token
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [alloctrace]
    # The agent's own pod and namespace are no labels here: its series have those of the workloads.
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: alloctrace;http
        action: keep
      # A pod's address changes at each rollout, and would begin new series.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
