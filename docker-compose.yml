# See docs/deployment.md. No secret has a default.
name: gatepost

x-gateway: &gateway
  build: .
  environment:
    GATEPOST_DATABASE_URL: postgresql://gatepost:${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}@postgres/gatepost
    GATEPOST_SECRET_KEY: ${GATEPOST_SECRET_KEY:?make one with openssl rand -hex 32}
    GATEPOST_PUBLIC_URL: ${GATEPOST_PUBLIC_URL:?the address that clients use, such as https://mcp.example.com}
    GATEPOST_TRUSTED_PROXIES: &proxy-address 172.29.87.2
  # Any other setting.
  env_file:
    - path: .env
      required: false
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  # Calls get 40 s to finish.
  stop_grace_period: 60s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Its default of 100 connections covers four gateway processes, at up to 20 each.
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: gatepost
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    volumes: ["control:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the image's first start answers on the socket before it is ready.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gatepost]
      interval: 2s
      retries: 30
    networks: [control]
    restart: unless-stopped

  # nginx looks their names up only as it starts, so their addresses must outlast a rebuild.
  gateway-1:
    <<: *gateway
    networks:
      front: {ipv4_address: 172.29.87.11}
      control:
  gateway-2:
    <<: *gateway
    networks:
      front: {ipv4_address: 172.29.87.12}
      control:

  # Runs only when asked for: docker compose run --build --rm apply
  apply:
    <<: *gateway
    profiles: [apply]
    entrypoint: [gatepost, apply, /deployment/gatepost.yaml, --yes]
    env_file:
      - path: .env
        required: false
      # The secrets that the file names. They are kept apart, because the gateways need no administrator's password.
      - path: apply.env
        required: false
    volumes:
      - type: bind
        source: ${DEPLOYMENT_FOLDER:-./deployment}
        target: /deployment
        read_only: true
        bind: {create_host_path: false}
    healthcheck: {disable: true}
    networks: [front, control]
    restart: "no"

  proxy:
    image: nginx:1.28
    ports: ["${HTTPS_PORT:-443}:8443"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    secrets:
      - {source: tls_certificate, target: /etc/nginx/tls/cert.pem}
      - {source: tls_key, target: /etc/nginx/tls/key.pem}
    depends_on:
      gateway-1:
        condition: service_healthy
      gateway-2:
        condition: service_healthy
    networks:
      front: {ipv4_address: *proxy-address}
    restart: unless-stopped

secrets:
  tls_certificate:
    file: ${TLS_CERTIFICATE:?the path of a PEM certificate chain}
  tls_key:
    file: ${TLS_KEY:?the path of its PEM key}

networks:
  front:
    ipam:
      config:
        # The fixed addresses are outside the range that other containers draw from.
        - subnet: 172.29.87.0/24
          ip_range: 172.29.87.128/25
          gateway: 172.29.87.1
  control:
    internal: true

volumes:
  control:
