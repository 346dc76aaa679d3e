# Runs send their samples by remote write, so there is nothing to scrape.
global:
  evaluation_interval: 1s
rule_files:
  - alerts.yml
