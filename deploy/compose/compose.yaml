# A demonstration, without passwords or TLS: every port is on loopback.
#   docker compose -f deploy/compose/compose.yaml up --build
name: imbframe

x-imbframe: &imbframe
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    kafka:
      condition: service_healthy

x-settings: &settings
  IMBFRAME_BROKERS: kafka:19092
  IMBFRAME_INPUT: payments
  IMBFRAME_LABELS: payment-labels
  IMBFRAME_OUTPUT: predictions
  IMBFRAME_MODEL: blend,ecisd,hoeffding-tree
  IMBFRAME_ENTITY: card,merchant
  IMBFRAME_ON_LOST_OFFSETS: skip

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,QUORUM://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,QUORUM:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: QUORUM
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      # One broker cannot hold the three replicas that Kafka's own topics ask for.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The feed never ends, so each partition keeps 128 MiB.
      KAFKA_LOG_RETENTION_BYTES: 134217728
      KAFKA_LOG_SEGMENT_BYTES: 67108864
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  learner:
    <<: *imbframe
    ports: ["127.0.0.1:9747:9747"]
    volumes: ["state:/var/lib/imbframe"]
    stop_grace_period: 30s
    environment:
      <<: *settings
      IMBFRAME_ROLE: learner

  scorer:
    <<: *imbframe
    deploy:
      replicas: 2
    stop_grace_period: 30s
    environment:
      <<: *settings
      IMBFRAME_ROLE: scorer

  feed:
    <<: *imbframe
    volumes: ["./payments.py:/payments.py:ro"]
    entrypoint: [sh, -c]
    command:
      - >-
        python /payments.py |
        entrypoint feed - --topic payments --key card
        --labels payment-labels --delay 2000 --rate 500
    environment:
      IMBFRAME_BROKERS: kafka:19092
    healthcheck:
      disable: true

  prometheus:
    image: prom/prometheus:v3.16.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:13.2.3
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    volumes:
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/imbframe.json:/etc/grafana/dashboards/imbframe.json:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/imbframe.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"

volumes:
  kafka:
  state:
  prometheus:
