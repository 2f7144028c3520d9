#compdef trainer
local -a offered
offered=(${(f)"$(${words[1]} --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
if (( $#offered )); then
  compadd -S '' -- ${(M)offered:#*[.=]}
  compadd -- ${offered:#*[.=]}
else
  compset -P '--*='
  _files
fi
