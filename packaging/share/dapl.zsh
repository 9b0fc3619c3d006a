#compdef dapl
eval "$(dapl completions zsh)"
_dapl "$@"
