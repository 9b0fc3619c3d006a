# shellcheck shell=bash
eval "$(dapl completions bash)"
