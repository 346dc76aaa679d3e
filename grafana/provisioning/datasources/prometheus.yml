apiVersion: 1
datasources:
  - name: Prometheus
    uid: stampede-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # The finest step in Explore. Grafana's default of 15 s is longer than a stampede.
      timeInterval: 200ms
