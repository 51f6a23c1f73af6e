// The probes that are written in C. Each is built with PROBE set to its name, and measured as the Rust ones are.

#include "weir.h"

static weir_limiter bucket;
static const weir_limiter_settings settings = {.algorithm = &weir_token_bucket, .count = 3, .period_us = 1000000, .burst = 5};

// What every probe spends on the harness, which is taken off its figures.
bool empty(bool is_first, uint64_t now) { return is_first || now; }

bool c_bucket_alone(bool is_first, uint64_t now) {
  static weir_bucket alone;
  uint64_t retry_after;
  if (is_first) weir_bucket_init(&alone, 3, 1000000, 5);
  return weir_bucket_try_acquire(&alone, now, 1, &retry_after) == WEIR_OK;
}

bool c_limiter(bool is_first, uint64_t now) {
  uint64_t retry_after;
  if (is_first) weir_limiter_init(&bucket, &settings, NULL, 0);
  return weir_limiter_try_acquire(&bucket, now, 1, &retry_after) == WEIR_OK;
}

bool c_three_policies(bool is_first, uint64_t now) {
  static weir_breaker breaker;
  static weir_bulkhead bulkhead;
  static uint64_t window[WEIR_COUNT_BREAKER_WORDS(16, 1)];
  static const weir_breaker_settings sixteen = {.window_calls = 16};
  static const weir_guard guard = {.limits = {&bucket}, .breaker = &breaker, .bulkhead = &bulkhead};
  static const weir_call call;
  if (is_first) {
    weir_limiter_init(&bucket, &settings, NULL, 0);
    weir_count_breaker_init(&breaker, &sixteen, window, sizeof window / sizeof *window);
    weir_bulkhead_init(&bulkhead, 2);
  }
  weir_ticket ticket;
  return weir_admit(&guard, now, &call, &ticket) == WEIR_OK && weir_finish(&ticket, now, WEIR_SUCCESS) == WEIR_OK;
}

// The host finds its size by this name.
uint8_t RETAINED[24];

bool c_limiter_snapshot(bool is_first, uint64_t now) {
  static const weir_part part = {.name = "bucket", .limiter = &bucket};
  static const weir_state state = {&part, 1};
  size_t length;
  weir_snapshot(&state, now, RETAINED, sizeof RETAINED, &length);
  weir_resume(&state, now, 0, RETAINED, length);
  return c_limiter(is_first, now);
}

int main(void) {
  bool (*volatile probe)(bool, uint64_t) = PROBE;
  uint64_t now = 1ull << 34;
  for (int call = 0; call < 24; call++) {
    now += call < 12 ? 345678 : 1234;
    __asm__ volatile("sev");
    bool is_admitted = probe(call == 0, now);
    __asm__ volatile("sev");
    if (is_admitted) __asm__ volatile("yield");
  }
  return 0;
}
