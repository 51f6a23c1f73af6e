#!/usr/bin/env bash
# Boots firmware in QEMU and prints its log: run.sh MACHINE ELF
# Time is virtual, so an hour of sleep takes no time, and every run is the same.
set -euo pipefail

sensor=()
if [ "$1" = mps2-an386 ]; then
  # The sensor forgets its temperature at reset, so the monitor sets it afterwards.
  monitor=$(mktemp -d)
  trap 'rm -r "$monitor"' EXIT
  printf 'qom-set sensor temperature 21500\ncont\n' >"$monitor/pipe.in"
  touch "$monitor/pipe.out"
  sensor=(-device tmp105,id=sensor,bus=i2c,address=0x48 -S -monitor "pipe:$monitor/pipe")
fi

timeout --foreground 60 qemu-system-arm -machine "$1" -kernel "$2" ${sensor[@]+"${sensor[@]}"} \
  -display none -serial none -semihosting-config enable=on,target=native -icount shift=0,sleep=off |
  defmt-print -e "$2" --log-format '{t:>9} {s}'
