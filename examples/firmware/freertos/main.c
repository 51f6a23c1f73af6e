// Two tasks and an interrupt share an uplink, while a third task reads a sensor that fails for a time. The guards come from
// rules.yaml. It runs under FreeRTOS, on the emulated Cortex-M0.

#include "FreeRTOS.h"
#include "board.h"
#include "rules.h"
#include "task.h"

#define SENSOR_FAILS_FROM_US 1000000
#define SENSOR_FAILS_UNTIL_US 3000000
#define END_US 5000000

// Weir has no clock and no lock of its own. This clock is read only under the lock, which is a critical section.
static uint64_t now_us;

void vApplicationTickHook(void) { now_us += 1000000 / configTICK_RATE_HZ; }

#define LOCKED(statement) \
  do { \
    UBaseType_t mask = taskENTER_CRITICAL_FROM_ISR(); \
    statement; \
    taskEXIT_CRITICAL_FROM_ISR(mask); \
  } while (0)

static void say(const char *first, const char *second) {
  LOCKED(board_print_number(now_us / 1000); board_print(" ms: "); board_print(first); board_print(second); board_print("\n"));
}

static void sleep_us(uint64_t time) { vTaskDelay(pdMS_TO_TICKS((time + 999) / 1000)); }

static void send_reports(void *name) {
  for (;;) {
    weir_ticket ticket;
    weir_status status;
    LOCKED(status = weir_admit(&rules_report_guard, now_us, &(weir_call){0}, &ticket));
    if (status == WEIR_OK) say("sent a report from ", name);
    sleep_us(status == WEIR_OK ? 150000 : ticket.retry_after_us);
  }
}

// A timer stands in for an input that chatters 1,000 times a second.
#define TIMER0(offset) (*(volatile uint32_t *)(0x40008000 + (offset)))

static void start_chatter(void) {
  TIMER0(0x510) = 4;                          // Count at 1 MHz,
  TIMER0(0x540) = 1000;                       // up to this,
  TIMER0(0x200) = 1;                          // and then start again,
  TIMER0(0x304) = 1 << 16;                    // with an interrupt,
  *(volatile uint32_t *)0xe000e100 = 1 << 8;  // which the NVIC lets through.
  TIMER0(0x000) = 1;
}

void TIMER0_Handler(void) {
  weir_ticket ticket;
  weir_status status;
  TIMER0(0x140) = 0;
  LOCKED(status = weir_admit(&rules_alarm_guard, now_us, &(weir_call){0}, &ticket));
  if (status == WEIR_OK) say("sent an alarm from ", "the interrupt");
}

// Stands in for a transfer on a bus.
static bool sensor_answers(void) {
  bool answers;
  sleep_us(2000);
  LOCKED(answers = now_us < SENSOR_FAILS_FROM_US || now_us >= SENSOR_FAILS_UNTIL_US);
  return answers;
}

static void tell_of_breaker(void) {
  static const char *const names[] = {[WEIR_CLOSED] = "closed", [WEIR_OPEN] = "open", [WEIR_HALF_OPEN] = "half open"};
  static uint32_t told = WEIR_CLOSED;
  uint32_t state = told;
  LOCKED(weir_breaker_state(&rules_sensor_breaker, now_us, &state));
  if (state != told) say("the sensor's breaker is ", names[told = state]);
}

// One reading, with its retries.
static const char *read_sensor(void) {
  weir_backoff backoff;
  weir_backoff_init(&backoff);
  for (;;) {
    weir_ticket ticket;
    weir_status status;
    uint64_t pause;
    LOCKED(status = weir_admit(&rules_sensor_guard, now_us, &(weir_call){.backoff = &backoff}, &ticket));
    if (status != WEIR_OK) return weir_status_name(status);
    tell_of_breaker();

    bool answers = sensor_answers();
    LOCKED(weir_finish(&ticket, now_us, answers ? WEIR_SUCCESS : WEIR_FAILURE));
    tell_of_breaker();
    if (answers) return "ok";

    LOCKED(status = weir_next_pause(&rules_sensor_retry, &backoff, now_us, &pause));
    if (status != WEIR_OK) return "failed";
    sleep_us(pause);
  }
}

static void watch_sensor(void *unused) {
  (void)unused;
  start_chatter();
  while (xTaskGetTickCount() < pdMS_TO_TICKS(END_US / 1000)) {
    say("reading: ", read_sensor());
    sleep_us(250000);
  }
  board_exit(0);
}

void vApplicationIdleHook(void) { __asm__ volatile("wfi"); }

void vApplicationStackOverflowHook(TaskHandle_t task, char *name) {
  (void)task;
  say("the stack has overflowed in ", name);
  board_exit(1);
}

int main(void) {
  static StackType_t stacks[3][384];
  static StaticTask_t tasks[3];
  const uint32_t device_id = *(volatile uint32_t *)0x10000060;
  if (rules_init(device_id) != WEIR_OK) return 1;

  xTaskCreateStatic(send_reports, "a", 384, "task a", 1, stacks[0], &tasks[0]);
  xTaskCreateStatic(send_reports, "b", 384, "task b", 1, stacks[1], &tasks[1]);
  xTaskCreateStatic(watch_sensor, "sensor", 384, NULL, 2, stacks[2], &tasks[2]);
  vTaskStartScheduler();
  return 1;
}
