global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: widerank
    static_configs:
      - targets: ["widerank:8000"]
  # Found by name, so that it is no missing target while its profile is off.
  - job_name: widerank-cuda
    dns_sd_configs:
      - {names: [widerank-cuda], type: A, port: 8000}
