global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # ImbframeDown watches the jobs whose names begin with "imbframe".
  - job_name: imbframe
    static_configs:
      - targets: ["learner:9747"] # the Compose service; for systemd, 127.0.0.1:9747
    dns_sd_configs:
      - { names: [scorer], type: A, port: 9747 } # each replica of that Compose service
