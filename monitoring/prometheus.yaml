# For Prometheus, with the exporter of sql_exporter.yaml on the same host.

global:
  scrape_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: reorg_guard
    static_configs:
      - targets: ["127.0.0.1:9237"]
    metric_relabel_configs:
      - {source_labels: [metric], regex: (reorg_.+), target_label: __name__}
      - {action: labeldrop, regex: metric|col|driver|host|database|user|sql_job}
