# The same as prometheus.yml, for the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: alloctrace
  namespace: alloctrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: alloctrace
  podMetricsEndpoints:
    - port: http
      interval: 30s
      authorization:
        credentials:
          name: alloctrace
          key: token
      relabelings:
        - targetLabel: job
          replacement: alloctrace
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: labeldrop
          regex: container|namespace|pod
