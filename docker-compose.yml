# A broker, a simulated sensor feed and a worker that learns from it. See docs/kafka.md.
#
#   docker compose up --build --detach
#   docker compose exec worker streamfit show state
name: streamfit

x-streamfit: &streamfit
  build: .
  restart: on-failure
  init: true
  depends_on:
    topic:
      condition: service_completed_successfully

services:
  kafka:
    image: &kafka apache/kafka:4.4.0
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # A client is sent on to the address that its listener advertises, so each side has its own.
      KAFKA_LISTENERS: HOST://:9092,COMPOSE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,COMPOSE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,COMPOSE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: COMPOSE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    # The topic must last as long as the state that holds its offsets.
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092
      interval: 10s
      timeout: 20s
      retries: 12

  topic:
    image: *kafka
    entrypoint: /opt/kafka/bin/kafka-topics.sh
    command: --bootstrap-server kafka:19092 --create --if-not-exists --topic readings --partitions 4
    depends_on:
      kafka:
        condition: service_healthy

  feed:
    <<: *streamfit
    entrypoint: simulate-feed
    command: kafka://kafka:19092/readings --sensors 8 --rate 200

  worker:
    <<: *streamfit
    command: >-
      fit kafka://kafka:19092/readings --by sensor --state state --group streamfit
      --metrics-port 9464 --metrics-host 0.0.0.0
    # On a free port of the host, so that workers can be added: `docker compose port worker 9464`.
    ports:
      - 127.0.0.1::9464
    volumes:
      - state:/data

volumes:
  kafka:
  state:
