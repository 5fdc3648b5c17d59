#!/bin/sh
# The demo refuses useless input with a clear message, and learns: test_demo.sh DEMO
set -eu
demo=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
output=$folder/output

fail() {
    echo "FAILED: $1. The demo printed:"
    cat -v "$output"
    exit 1
}

# expect_refusal MESSAGE ARGUMENT...
expect_refusal() {
    message=$1
    shift
    if "$demo" "$@" >"$output" 2>&1; then fail "it accepted: $*"; fi
    grep -qF -- "$message" "$output" || fail "no '$message' for: $*"
}

: >"$folder/empty"
echo 'To be, or not to be' >"$folder/short"
expect_refusal 'usage:'
expect_refusal "cannot read '$folder/missing'" "$folder/missing"
expect_refusal 'is a directory' "$folder"
expect_refusal 'is empty' "$folder/empty"
expect_refusal 'too short' "$folder/short"
expect_refusal '--steps takes' --steps 0 "$folder/short"
expect_refusal '--rule takes adamw|' --rule adagrad "$folder/short"

# A text that repeats can be learnt perfectly, its escape and bell bytes included.
yes "$(printf 'the quick \033[31mbrown fox\007 jumps')" | head -n 300 >"$folder/a text"
"$demo" --steps 60 "$folder/a text" >"$output" 2>&1 || fail "it stopped"
grep -q '^held-out loss: 0\.0' "$output" || fail "it did not learn"
grep -qF 'the quick ?[31mbrown fox? jumps' "$output" || fail "the sample is wrong"
if tr -d '\t' <"$output" | grep -q '[[:cntrl:]]'; then fail "it printed a control byte"; fi

# Every rule brings the loss from 5.5 to below 2, each in its own way. RAdam starts slowly.
for rule in adamw adam transformers radam sgd lion muon ademamix; do
    "$demo" --rule $rule --steps 30 "$folder/a text" >"$output" 2>&1 || fail "$rule stopped"
    grep -q '^held-out loss: [01]\.' "$output" || fail "$rule did not learn"
    sed -n 's/^step .* loss \(.*\) gradient norm \([^ ]*\) .*/\1\2/p' "$output" | cksum >>"$folder/runs"
done
[ -z "$(sort "$folder/runs" | uniq -d)" ] || fail "two rules gave the same run"

# A run that is stopped and resumed ends with the bytes of one that wasn't.
run() { "$demo" --rule muon --steps 12 "$@" "$folder/a text" >"$output" 2>&1 || fail "it stopped: $*"; }
run --save "$folder/whole"
run --save "$folder/parts" --until 5
run --save "$folder/parts" --resume "$folder/parts"
grep -q '^resumed after step 5$' "$output" || fail "it did not resume"
cmp "$folder/whole" "$folder/parts" || fail "the resumed run differs"
expect_refusal 'is Muon in the file' --resume "$folder/parts" "$folder/a text"
expect_refusal 'not safetensors' --resume "$folder/a text" "$folder/a text"
