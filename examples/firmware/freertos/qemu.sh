#!/usr/bin/env bash
# Boots a program that uses board.c, and prints what it prints: qemu.sh MACHINE ELF
exec timeout --foreground 60 qemu-system-arm -machine "$1" -kernel "$2" -display none -serial none -icount shift=0,sleep=off \
  -chardev file,id=console,path=/dev/stdout,append=on -semihosting-config enable=on,target=native,chardev=console
