# RabbitMQ on localhost:5672, with the management UI on localhost:15672 (guest/guest).
# Start it with: docker compose up --wait
services:
  rabbitmq:
    image: rabbitmq:4.2-management
    # RabbitMQ files its data under the host name, so a new name would start it empty.
    hostname: warren
    ports:
      - "127.0.0.1:5672:5672"
      - "127.0.0.1:15672:15672"
    volumes:
      - data:/var/lib/rabbitmq
    healthcheck:
      # As root, an early check could create an Erlang cookie that the broker can't read.
      test: ["CMD", "gosu", "rabbitmq", "rabbitmq-diagnostics", "-q", "check_port_connectivity"]
      interval: 10s
      timeout: 10s
      retries: 5
      start_period: 30s

volumes:
  data:
