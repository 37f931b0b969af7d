# For scripts that run the binary $hedgerow as several processes, in the folder
# $work, and wait up to $limit seconds for each step.

work=$(mktemp -d)
finish() {
	local status=$? running
	running=$(jobs -pr; jobs -ps)
	[[ -z $running ]] || kill $running 2>/dev/null || true
	[[ -z $running ]] || kill -CONT $running 2>/dev/null || true # some may be frozen
	wait
	((status == 0)) || tail -n 20 "$work"/*.log >&2 || true
	rm -rf "$work"
	exit "$status"
}
trap finish EXIT

fail() { echo "$*" >&2; exit 1; }

# await PID WHAT COMMAND... waits until COMMAND succeeds, while PID runs.
await() {
	local pid=$1 what=$2 deadline=$((SECONDS + limit))
	shift 2
	until "$@"; do
		kill -0 "$pid" 2>/dev/null || fail "the process ended before $what"
		((SECONDS < deadline)) || fail "waited $limit s in vain until $what"
		sleep 0.1
	done
}
is_ready() { grep -qs '^ready' "$1"; }
has_lines() { (($(wc -l <"$1") >= $2)); }
invite() { "$hedgerow" keyserver invite "$@" --dir "$work/keyserver" 2>>"$work/admin.log"; }
