#!/usr/bin/env bash
# A language server that finds each word `bad_…` wrong, and knows of fixed places. It notes its
# process id and each message in $NOTES, and prints noise between its own.
export LC_ALL=C
echo $$ >>"$NOTES/pids"
send() { printf 'noise\nContent-Length: %d\r\n\r\n%s' "${#1}" "$1"; }
answer() { send "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"; }
range='"range":{"start":{"line":0,"character":0}}'
place() { echo "{\"uri\":\"file://$1\",$range}"; }

while IFS=' ' read -r _ length && read -r _ && read -r -N "${length%$'\r'}" message; do
    echo "$message" >>"$NOTES/messages"
    [[ $message =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]}
    [[ $message =~ \"uri\":(\"[^\"]*\") ]] && uri=${BASH_REMATCH[1]}
    case $message in
    *crash_now*) echo "out of cheese" >&2 && exit 3 ;;
    *'"initialize"'*) answer '{"capabilities":{}}' ;;
    *'"shutdown"'*) answer null ;;
    *'"exit"'*) exit ;;
    *'/hover"'*) answer '{"contents":"the hover"}' ;;
    *'/definition"'*) answer "$(place "$PWD/secret.toy")" ;;
    *'/implementation"'*) answer "[{\"targetUri\":\"file://$PWD/b.toy\",\"targetSelectionRange\":{\"start\":{\"line\":1,\"character\":3}}}]" ;;
    *keep_quiet*) ;;
    *'/references"'*) answer "[$(place "$PWD/a.toy"),$(place "$PWD/secret.toy"),$(place "$HOME/far.toy")]" ;;
    *'/didOpen"'* | *'/didChange"'*)
        [[ $message == *hold_on* ]] && read -r _ <"$NOTES/gate"
        found=$(grep -o 'bad_[a-z]*' <<<"$message" | sed "s/.*/{$range,\"message\":\"&\"}/" | paste -sd,)
        send "{\"jsonrpc\":\"2.0\",\"method\":\"textDocument/publishDiagnostics\",\"params\":{\"uri\":$uri,\"diagnostics\":[$found]}}"
        ;;
    esac
done
