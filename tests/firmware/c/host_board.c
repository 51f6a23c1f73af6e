// The board's console, on the host.

#include <inttypes.h>
#include <stdio.h>

#include "board.h"

void board_print(const char *text) { fputs(text, stdout); }

void board_print_number(uint64_t number) { printf("%" PRIu64, number); }
