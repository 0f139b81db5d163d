# Temporal, its UI and PostgreSQL for development, reachable from this machine only. `flowbound dev` needs none of it.
#
#   docker compose -f temporal-dev.yml up --detach --wait
#   export TEMPORAL_ADDRESS=127.0.0.1:7233
#   export FLOWBOUND_TEMPORAL_UI_URL=http://127.0.0.1:8233
#   export FLOWBOUND_DATABASE_URL=postgresql://flowbound:flowbound@127.0.0.1:5432/flowbound
name: flowbound

services:
  postgres:
    image: postgres:16.15
    environment:
      POSTGRES_USER: flowbound
      POSTGRES_PASSWORD: flowbound
      POSTGRES_DB: flowbound # Flowbound's store. Temporal makes its own two databases beside it.
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=flowbound]
      interval: 2s
      retries: 30

  temporal:
    image: temporalio/auto-setup:1.29.7
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: flowbound
      POSTGRES_PWD: flowbound
      DEFAULT_NAMESPACE_RETENTION: 720h
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yml
    configs:
      - {source: tuning, target: /etc/temporal/tuning.yml}
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace=default, "--address=temporal:7233"]
      interval: 2s
      retries: 60

  temporal-ui:
    image: temporalio/ui:2.49.1
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]

configs:
  tuning:
    content: |
      system.enableActivityEagerExecution: [{value: true}]
      history.transferProcessorMaxPollRPS: [{value: 1000}]

volumes:
  postgres:
