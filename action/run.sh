#!/usr/bin/env bash
# Runs valetkey and the agent in a container each. action.yml describes the INPUT_ variables.
#
# Both are started from here because a job's steps can reach the Docker socket, and through it the
# environment of any service container.
set -euo pipefail

here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=action/git.sh
source "$here/git.sh"

fail() {
  local message=${1//'%'/%25}
  message=${message//$'\r'/%0D}
  echo "::error title=valetkey::${message//$'\n'/%0A}"
  exit 1
}

# Sets the arrays `secrets` and `agent_env` to names of variables.
check_inputs() {
  local name
  [[ $INPUT_IMAGE && $INPUT_RUN ]] || fail "the inputs image and run are both needed"
  [[ $INPUT_AGENT =~ ^[A-Za-z0-9_-]+$ ]] || fail "agent: a name holds only letters, digits, - and _"
  IFS=$' ,\t\r\n' read -rd '' -a secrets <<<"$INPUT_SECRETS" || true
  IFS=$' ,\t\r\n' read -rd '' -a agent_env <<<"$INPUT_AGENT_ENV" || true
  for name in "${secrets[@]}" "${agent_env[@]}"; do
    # What is not a name may be a secret, so it is not shown.
    [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ && -v $name ]] ||
      fail "secrets and agent-env list names of variables; set each of them under this step's env"
  done
  for name in "${agent_env[@]}"; do
    [[ $name != ACTIONS_* && $name != INPUT_* && " ${secrets[*]} " != *" $name "* ]] ||
      fail "agent-env: $name is a secret of valetkey or of the runner; take it off the list"
  done
}

released_image() {
  local version
  version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$here/../Cargo.toml")
  echo "ghcr.io/${ACTION_REPOSITORY,,}:$version"
}

start_sidecar() {
  local deadline
  [[ $INPUT_VALETKEY_IMAGE || $ACTION_REPOSITORY ]] || fail "a local copy of the action needs valetkey-image"
  mkdir "$work/keys"
  docker create --name "$sidecar" "${confined[@]}" --read-only --tmpfs /tmp --network "$INPUT_NETWORK" \
    --volume "$work/config/$INPUT_CONFIG:/etc/valetkey:ro" \
    --volume "$work/keys:/run/valetkey" \
    "${secrets[@]/#/--env=}" \
    --env ACTIONS_ID_TOKEN_REQUEST_URL --env ACTIONS_ID_TOKEN_REQUEST_TOKEN \
    --env VALETKEY_AGENTS="$INPUT_AGENT" \
    --env VALETKEY_RELOAD=false \
    --env VALETKEY_LISTEN=127.0.0.1:8253 \
    --env VALETKEY_ADMIN_LISTEN=127.0.0.1:8254 \
    -- "${INPUT_VALETKEY_IMAGE:-$(released_image)}" >/dev/null
  docker start --attach "$sidecar" >"$work/audit" 2>"$work/log" &
  sidecar_process=$!

  deadline=$((SECONDS + 120))
  until docker exec "$sidecar" valetkey health &>"$work/health"; do
    kill -0 "$sidecar_process" 2>/dev/null || fail "valetkey did not start: $(tail -n 5 "$work/log")"
    ((SECONDS < deadline)) || fail "valetkey was not ready in 120 s: $(<"$work/health")"
    sleep 0.2
  done
}

run_agent() {
  local key keys=/run/valetkey/$INPUT_AGENT
  key=$(<"$work/keys/$INPUT_AGENT/key")
  echo "::add-mask::$key"
  pause_commands
  # In the background, because bash runs no trap while it waits for a command in the foreground.
  VALETKEY_KEY=$key docker run --name "$agent" "${confined[@]}" --network "container:$sidecar" \
    --volume "$GITHUB_WORKSPACE:/workspace" "${git_mounts[@]}" --workdir /workspace \
    --volume "$work/keys/$INPUT_AGENT:$keys:ro" \
    --tmpfs /home/agent:exec,mode=1777 \
    --env HOME=/home/agent --env CI=true \
    "${agent_env[@]/#/--env=}" \
    --env VALETKEY_URL=http://127.0.0.1:8253 --env VALETKEY_KEY \
    --entrypoint sh -- "$INPUT_IMAGE" -ec "$INPUT_RUN" 2>&1 &
  wait $!
}

# The runner obeys lines that start with "::", and the agent may print anything.
pause_commands() {
  resume_word=$(</proc/sys/kernel/random/uuid)
  echo "::stop-commands::$resume_word"
}

finish() {
  set +e
  trap '' INT TERM
  docker kill "$agent" &>/dev/null
  # A job can be cancelled while valetkey is starting, or while the agent's image is being pulled.
  while kill -0 "${sidecar_process-}" 2>/dev/null; do
    docker stop -t 30 "$sidecar" &>/dev/null
    sleep 0.1
  done
  jobs -pr | xargs --no-run-if-empty kill 2>/dev/null
  wait
  docker rm --force --volumes "$agent" &>/dev/null
  docker rm --force --volumes "$sidecar" &>/dev/null
  [[ -v resume_word ]] && printf '\n::%s::\n' "$resume_word"

  if [[ -v sidecar_process ]]; then
    echo "::group::valetkey's log and audit lines"
    pause_commands
    cat "$work/log" "$work/audit"
    printf '\n::%s::\n::endgroup::\n' "$resume_word"
    jq --null-input --raw-input --raw-output --from-file "$here/summary.jq" <"$work/audit" >>"$GITHUB_STEP_SUMMARY"
  fi
  rm -rf "$work"
}

check_inputs
work=$(mktemp --directory "$RUNNER_TEMP/valetkey-XXXXXXXXXX")
sidecar=${work##*/}
agent=$sidecar-agent
confined=(--user "$(id -u):$(id -g)" --cap-drop ALL --security-opt no-new-privileges)
trap finish EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

fetch_configuration "$work/config"
protect_git_folders "$work/git"
start_sidecar
run_agent
