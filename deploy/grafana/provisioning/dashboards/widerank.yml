apiVersion: 1
providers:
  - name: widerank
    type: file
    options: {path: /etc/grafana/dashboards}
