# shellcheck shell=bash
# The action's work with git.

# Checks the configuration's folder out into $1. It comes from the server, because the checkout
# belongs to the branch under test.
fetch_configuration() (
  local ref=${INPUT_CONFIG_REF:-HEAD} where=${INPUT_CONFIG_REF:-the default branch} login
  # By variables, the token is in no file and on no command line.
  login=$(printf 'x-access-token:%s' "$INPUT_TOKEN" | base64 --wrap 0)
  export GIT_TERMINAL_PROMPT=0 GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.extraHeader
  export GIT_CONFIG_VALUE_0="Authorization: Basic $login"

  git init --quiet "$1"
  cd "$1" || exit
  git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
  git fetch --quiet --depth 1 --filter blob:none origin -- "$ref" ||
    fail "$where could not be fetched; check config-ref, and give the job the permission contents: read"
  if ! git checkout --quiet FETCH_HEAD -- "$INPUT_CONFIG" || [[ ! -d $INPUT_CONFIG ]]; then
    fail "config: $where has no folder $INPUT_CONFIG; put mcp.json in it there, or set config-ref"
  fi
)

# Sets the array `git_mounts` to options that make the checkout's git folders read-only, since a
# hook left there would run in a later step, and that cover each git configuration with a copy in
# $1 that holds no credential.
protect_git_folders() {
  local path copy
  mkdir "$1"
  git_mounts=()
  while IFS= read -rd '' path; do
    git_mounts+=(--volume "$GITHUB_WORKSPACE/$path:/workspace/$path:ro")
  done < <(find "$GITHUB_WORKSPACE/" -name .git -prune -printf '%P\0')

  while IFS= read -rd '' path; do
    # A branch may be called config too.
    [[ -f $GITHUB_WORKSPACE/${path%/*}/HEAD && -d $GITHUB_WORKSPACE/${path%/*}/refs ]] || continue
    copy=$(mktemp --tmpdir="$1")
    copy_harmless_settings "$GITHUB_WORKSPACE/$path" "$copy"
    git_mounts+=(--volume "$copy:/workspace/$path:ro")
  done < <(find "$GITHUB_WORKSPACE/" -type f -path '*/.git/*' \( -name config -o -name config.worktree \) -printf '%P\0')
}

# Keeps what git needs to read a repository, and its remotes' addresses without a login.
copy_harmless_settings() {
  local setting name value
  while IFS= read -rd '' setting; do
    name=${setting%%$'\n'*} value=${setting#*$'\n'}
    case $name in
    core.repositoryformatversion | core.bare | core.filemode | core.worktree | core.sparsecheckout* | extensions.*)
      git config --file "$2" -- "$name" "$value"
      ;;
    remote.*.url) git config --file "$2" -- "$name" "${value/:\/\/*@/://}" ;;
    esac
  done < <(git config --file "$1" --null --list)
}
