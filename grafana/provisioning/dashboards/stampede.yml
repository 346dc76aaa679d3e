apiVersion: 1
providers:
  - name: stampede
    type: file
    options:
      path: /etc/stampede/dashboards
