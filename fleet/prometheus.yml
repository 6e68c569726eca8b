# Scrapes alloctraced on each host, and loads the alerts. Merge it into your own prometheus.yml.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: alloctrace
    scrape_interval: 30s
    # A daemon on this host needs no token if Prometheus's user is in its access group.
    authorization:
      credentials_file: /etc/prometheus/alloctrace.token
    # If the daemons serve TLS:
    #scheme: https
    #tls_config:
    #  ca_file: /etc/prometheus/alloctrace-ca.pem
    static_configs:
      - targets: ["localhost:9747"]
