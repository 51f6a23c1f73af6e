// What the emulated board gives a program: a start, a console and a way to stop.
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

void board_print(const char *text);
void board_print_number(uint64_t number);
// Stops the emulator, with a failure unless `status` is zero.
void board_exit(int status);

#endif
