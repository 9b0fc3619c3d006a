dapl completions fish | source
