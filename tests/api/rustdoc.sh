#!/bin/sh
# Rustdoc's JSON is not stable yet. If cargo saw this variable too, it would compile every dependency again.
RUSTC_BOOTSTRAP=1 exec rustdoc -Zunstable-options --output-format json "$@"
