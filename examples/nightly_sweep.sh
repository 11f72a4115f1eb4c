#!/bin/sh
# Sweep the cluster, keep the report, and say what changed since the last one.
# It fails for as long as a node fails or needs repair, and on a night when things got worse.
#   nightly_sweep.sh FOLDER SWEEP_OPTIONS...
# NOTIFY is a command that gets a message on its input when the outcome changes, such as:
#   NOTIFY='mail -s "GPU cluster" root'
set -u

folder=${1:?usage: $0 FOLDER SWEEP_OPTIONS...}
shift
mkdir -p "$folder" || exit 2
report=$(date -u +%Y-%m-%dT%H%M%S).json

notify() {
    [ -z "${NOTIFY:-}" ] || printf '%s\n' "$@" | sh -c "$NOTIFY"
}

# The sweep finds the last one in the folder by itself.
preflight sweep "$@" --bad-hosts "$folder/bad-hosts.txt" \
    --output "$folder/$report" --output "$folder/latest.html" --output "$folder/preflight.prom"
status=$?
if [ $status -gt 1 ]; then  # bad input or an interruption: there is nothing to compare
    notify "The sweep did not finish. Its exit status was $status."
    exit $status
fi

bad=$(grep -v '^#' "$folder/bad-hosts.txt")
[ -z "$bad" ] || status=1  # a slow node is only a warning
changes=
if [ -e "$folder/latest.json" ]; then
    changes=$(preflight diff "$folder/latest.json" "$folder/$report") || status=1
    printf '%s\n' "$changes"
fi
ln -sf "$report" "$folder/latest.json"

green="The sweep is green."
if [ $status = 0 ]; then outcome=$green; else outcome="The sweep is red. To drain:
${bad:-no node}"; fi
if [ "$outcome" != "$(cat "$folder/outcome.txt" 2>/dev/null || echo "$green")" ]; then
    notify "$outcome" "$changes" || exit 1  # not saved, so that the next night tries again
fi
printf '%s\n' "$outcome" > "$folder/outcome.txt"
exit $status
