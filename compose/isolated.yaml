# On top of compose.yaml: the agent reaches valetkey and the hosts in egress/hosts, and nothing else.
services:
  valetkey:
    networks: [default, inside]

  egress:
    build: egress
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    networks: [default, inside]
    volumes:
      - ./egress:/etc/tinyproxy:ro

  agent:
    networks: [inside]
    depends_on:
      egress:
        condition: service_started
    environment:
      HTTPS_PROXY: http://egress:8888
      NO_PROXY: valetkey

networks:
  inside:
    internal: true
    driver_opts:
      # Otherwise the host has an address on this network, and the agent could reach its ports.
      com.docker.network.bridge.inhibit_ipv4: "true"
