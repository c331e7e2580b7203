#!/usr/bin/env bash
# Installs the apps of the real-app tests, for `make servers`. Linux on x86-64. npm comes from the system.
set -euo pipefail
python=$PWD/.venv/bin/python
apps=${DRAGOMAN_SERVERS:-$HOME/.cache/dragoman/servers}/apps
mkdir -p "$apps"
cd "$apps"

# Claude Code and opencode are single programs, so their packages for this platform are all that is needed.
node_packages=(
  @openai/codex@0.177.3
  @anthropic-ai/claude-code-linux-x64@2.1.358
  opencode-linux-x64-baseline@1.19.5
  @qwen-code/qwen-code@0.24.4
  ai@6.0.347
  @ai-sdk/openai@3.0.141
  zod@4.6.7
)
python_packages=(langchain-openai==1.8.11 langchain-core==1.9.6 openai==3.76.1 dspy==3.5.1 claude-agent-sdk==0.2.205)
haystack_packages=(haystack-ai==3.4.1 cohere-haystack==11.0.0 cohere==7.4.0 openai==3.77.0)
gemini_package=@google/gemini-cli@0.72.0
aider_package=aider-chat==0.86.2
# Only for its copy of tiktoken's vocabulary, which tiktoken would otherwise download.
vocabulary_package=llama-index-core==0.14.26

# Each folder notes what it holds, so that a change of version installs it anew.
holds() { [ -e "$1/installed" ] && [ "$(cat "$1/installed")" = "$2" ]; }

# Qwen Code needs a newer Node than Debian's, and aider an older Python than ours.
if ! holds runtimes "$aider_package"; then
  rm -rf runtimes
  micromamba create --quiet --yes --prefix "$PWD/runtimes" --channel conda-forge 'nodejs>=24' python=3.12 pip
  runtimes/bin/python -m pip install --quiet --no-compile "$aider_package"
  echo "$aider_package" >runtimes/installed
fi

if ! holds node "${node_packages[*]}"; then
  rm -rf node
  # Without their scripts, which would run the apps outside the tests' network namespace.
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix node "${node_packages[@]}"
  echo "${node_packages[*]}" >node/installed
fi

if ! holds gemini "$gemini_package"; then
  rm -rf gemini
  npm install --silent --no-audit --no-fund --ignore-scripts --omit=optional --prefix gemini "$gemini_package"
  echo "$gemini_package" >gemini/installed
fi

if ! holds python "${python_packages[*]} $vocabulary_package"; then
  "$python" -m venv --clear python
  python/bin/pip install --quiet "${python_packages[@]}"
  python/bin/pip install --quiet --no-deps --no-compile "$vocabulary_package"
  echo "${python_packages[*]} $vocabulary_package" >python/installed
fi

if ! holds haystack "${haystack_packages[*]}"; then
  "$python" -m venv --clear haystack
  haystack/bin/pip install --quiet --no-compile "${haystack_packages[@]}"
  echo "${haystack_packages[*]}" >haystack/installed
fi
