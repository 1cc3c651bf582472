global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # ImbframeDown watches the jobs whose names begin with "imbframe".
  - job_name: imbframe
    static_configs:
      - targets: ["imbframe:9747"] # the Compose service; for systemd, 127.0.0.1:9747
