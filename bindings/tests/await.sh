# shellcheck shell=bash
# `await PATTERN FILE` waits for up to a minute until the file has a line that matches.
await() {
    for _ in $(seq 600); do
        grep -q "$1" "$2" && return
        sleep 0.1
    done
    echo "$2 has no line with '$1':" >&2
    cat "$2" >&2
    return 1
}
