#!/bin/sh
# Stands in for the program of its name while a hook runs in a project that is not trusted. That
# program would look for code in the working directory, so it gets an empty one.
here=${0%/*} name=${0##*/} rest=
set -f
IFS=:
for entry in $PATH; do
    [ "$entry" = "$here" ] || rest=$rest${rest:+:}$entry
done
PATH=$rest

# Python looks there only when it has no script.
is_value=
case $name in python*)
    for word; do
        [ "$is_value" ] && is_value= && continue
        case $word in
        -[WX]) is_value=1 ;;
        -[WX]* | --*) ;;
        - | -*[cm]*) break ;;
        -*) ;;
        *) exec "$name" "$@" ;;
        esac
    done
    ;;
esac

cd "${here%/*/*}/outside" || exit
"$name" "$@"
status=$?
case $status in
0 | 2) ;;
*) echo "[clauded] $name ran outside the project, until \`claudectl trust\` is run there." >&2 ;;
esac
exit $status
