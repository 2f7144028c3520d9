# shellcheck shell=bash
# Completes trainer's commands, flags and options in Bash. Where it offers nothing, Bash offers files.
_trainer() {
  local line=${COMP_LINE:0:COMP_POINT} words
  read -ra words <<<"$line"
  [[ $line != *[[:space:]] ]] || words+=("")
  mapfile -t COMPREPLY < <("$1" --complete "${words[@]:1}" 2>/dev/null)
  if [[ ${COMPREPLY[0]:-} == *[.=] ]]; then
    compopt -o nospace
  fi
  # Bash replaces only what follows an equals sign.
  if [[ ${words[-1]} == *=* && $COMP_WORDBREAKS == *=* ]]; then
    COMPREPLY=("${COMPREPLY[@]#*=}")
  fi
}
complete -o default -F _trainer trainer
