apiVersion: 1
providers:
  - name: imbframe
    type: file
    options:
      path: /etc/grafana/dashboards
