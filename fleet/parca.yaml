# Has Parca scrape alloctraced's profiles: parca --config-path parca.yaml
object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: alloctrace
    # Parca wants a timeout above the interval, and sets one itself.
    scrape_interval: 60s
    authorization:
      credentials_file: /etc/parca/alloctrace.token
    # If the daemons serve TLS:
    #scheme: https
    #tls_config:
    #  ca_file: /etc/parca/alloctrace-ca.pem
    static_configs:
      - targets: ["localhost:9747"]
      # Parca keeps only a target's labels. To see one service by itself:
      #- targets: ["localhost:9747"]
      #  labels: {service: nginx.service, __param_service: nginx.service}
    profiling_config:
      pprof_config:
        memory:
          enabled: true
          path: /debug/pprof/allocs
        resident:
          enabled: true
          path: /debug/pprof/resident
        # Go's other profiles, which Parca asks for unless it is told not to.
        block:
          enabled: false
        goroutine:
          enabled: false
        mutex:
          enabled: false
        process_cpu:
          enabled: false
