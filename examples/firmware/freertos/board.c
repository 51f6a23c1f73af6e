#include "board.h"

extern uint32_t stack_top, data_image, data_start, data_end, bss_start, bss_end;
int main(void);

// Asks the debugger, which is QEMU here, to do something.
static void semihost(uint32_t operation, uintptr_t argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { semihost(0x04, (uintptr_t)text); }

void board_print_number(uint64_t number) {
  char text[21] = {0}, *first = &text[20];
  do *--first = (char)('0' + number % 10);
  while (number /= 10);
  board_print(first);
}

void board_exit(int status) { semihost(0x18, status == 0 ? 0x20026 : 0x20023); }

void Reset_Handler(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;  // Switches the floating-point unit on.
#endif
  const uint32_t *from = &data_image;
  for (volatile uint32_t *to = &data_start; to < &data_end;) *to++ = *from++;
  for (volatile uint32_t *to = &bss_start; to < &bss_end;) *to++ = 0;
  board_exit(main());
}

void Unexpected_Handler(void) { board_exit(1); }

#define HANDLER(name) void name(void) __attribute__((weak, alias("Unexpected_Handler")))
HANDLER(SVC_Handler);
HANDLER(PendSV_Handler);
HANDLER(SysTick_Handler);
HANDLER(TIMER0_Handler);

static const struct {
  uint32_t *stack;
  void (*handlers[24])(void);
} vectors __attribute__((section(".vectors"), used)) = {
  &stack_top,
  {Reset_Handler, Unexpected_Handler, Unexpected_Handler, [10] = SVC_Handler, [13] = PendSV_Handler, SysTick_Handler,
   [23] = TIMER0_Handler},
};
