# `docker compose up` trains the demo once, and serves it on http://127.0.0.1:8000.
# Profiles: locust, grafana, cuda. See docs/deployment.md.
name: widerank

x-server: &server
  environment:
    WIDERANK_REDIS_URL: redis://redis:6379
    # In a container, writes and the console's data need a key.
    WIDERANK_API_KEY: ${WIDERANK_API_KEY:-}
  volumes: ["data:/data:ro"]
  networks: [default, store]
  depends_on:
    train: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 80s

services:
  train:
    build: {context: ., target: train}
    command: [demo, --folder, /data, --no-serve]
    volumes: ["data:/data"]
    networks: [store]
    environment:
      WIDERANK_REDIS_URL: redis://redis:6379

  widerank:
    <<: *server
    build: {context: ., target: serve}
    ports: ["127.0.0.1:${PORT:-8000}:8000"]

  widerank-cuda:
    <<: *server
    profiles: [cuda]
    build: {context: ., target: cuda}
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  redis:
    image: redis:7.4
    # Each write is on disk before it is acknowledged.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 60
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    profiles: [grafana]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/widerank.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

  locust:
    profiles: [locust]
    build: {context: ., target: loadtest}
    command: [--host, "http://widerank:8000", --models, /data/models]
    environment:
      WIDERANK_API_KEY: ${WIDERANK_API_KEY:-}
    volumes: ["data:/data:ro"]
    ports: ["127.0.0.1:8089:8089"]
    depends_on:
      widerank: {condition: service_healthy}

networks:
  store: {internal: true}

volumes:
  data:
  redis:
  prometheus:
