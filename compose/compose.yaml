# Claude Code beside valetkey. docs/docker.md gives the few commands that start it.
name: valetkey

services:
  valetkey:
    build: ..
    # The owner of ./secrets, since a bind mount keeps its files' owners and modes.
    user: ${RUN_AS:-65532:65532}
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # Calls in flight get 25 s.
    stop_grace_period: 30s
    environment:
      VALETKEY_AGENTS: claude
      VALETKEY_URL: http://valetkey:8253
      VALETKEY_STORE_KEY_FILE: /run/secrets/store-key
    volumes:
      # Folders, because a mounted single file is never seen again once an editor replaces it.
      - ./config:/etc/valetkey:ro
      - ./secrets:/run/secrets:ro
      - state:/var/lib/valetkey
      - claude-key:/run/valetkey/claude

  agent:
    build: agent
    user: ${RUN_AS:-1000:1000}
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    depends_on:
      valetkey:
        condition: service_healthy
    entrypoint: [claude, --mcp-config, /run/valetkey/claude/claude.json, --strict-mcp-config]
    stdin_open: true
    tty: true
    working_dir: /workspace
    environment:
      ANTHROPIC_API_KEY:
    volumes:
      # It must not contain this folder, or the agent could read the secrets and edit its rules.
      - ${WORKSPACE:-./workspace}:/workspace
      - claude-key:/run/valetkey/claude:ro

volumes:
  # Sign-ins, encrypted with secrets/store-key.
  state:
  # In memory, so the key ends with the run. Each agent needs a volume of its own.
  claude-key:
    driver_opts: { type: tmpfs, device: tmpfs, o: "mode=1777" }
