// Plays a script through generated guards, and prints each decision. The test writes rules.h, rules.c and script.h.

#include <string.h>

#include "board.h"
#include "rules.h"

// What a step does before its call: nothing, or start again from a snapshot or from saved state.
enum { AWAKE, RESUME, RESTORE };

typedef struct {
  uint64_t at_us;
  uint32_t duration_us;
  uint8_t cost;
  unsigned guard : 8, key : 8, fails : 1, priority : 2, restart : 2, can_wait : 1, withdraws : 1;
} step;

// It defines `guards`, `keys` and `steps`.
#include "script.h"

static void print(const char *name, uint64_t number) {
  board_print(name);
  board_print_number(number);
}

static bool restart(unsigned how, uint64_t now) {
  static uint8_t bytes[SAVED_ROOM];
  size_t length;
  if (how == RESTORE) {
    return !weir_save(&rules_state, now, bytes, sizeof bytes, &length) && !rules_init(0) &&
           !weir_restore(&rules_state, now, 0, bytes, length, NULL);
  }
  return !weir_snapshot(&rules_state, now, bytes, sizeof bytes, &length) && length == RULES_SNAPSHOT_LENGTH &&
         !rules_init(0) && !weir_resume(&rules_state, now, 0, bytes, length);
}

int main(void) {
  if (rules_init(0) != WEIR_OK) return 1;
  for (const step *it = steps; it < steps + sizeof steps / sizeof *steps; it++) {
    if (it->restart != AWAKE && !restart(it->restart, it->at_us)) return 1;
    const weir_guard *guard = guards[it->guard];
    const char *key = keys[it->key];
    weir_call call = {.cost = it->cost, .priority = it->priority, .key = key, .key_length = key ? strlen(key) : 0,
                      .can_wait = it->can_wait};
    weir_ticket ticket;
    weir_status status = weir_admit(guard, it->at_us, &call, &ticket);
    if (status == WEIR_OK) {
      print("{\"admitted\":true,\"wait_us\":", ticket.wait_us);
      uint64_t end = it->at_us + it->duration_us;
      if (it->withdraws ? weir_withdraw(&ticket, it->at_us) : weir_finish(&ticket, end, it->fails ? WEIR_FAILURE : WEIR_SUCCESS)) return 1;
    } else {
      board_print("{\"admitted\":false,\"reason\":\"");
      board_print(weir_status_name(status));
      print("\",\"retry_after_us\":", ticket.retry_after_us);
    }
    uint32_t state = WEIR_CLOSED;
    if (guard->breaker && weir_breaker_state(guard->breaker, it->at_us, &state)) return 1;
    board_print(state == WEIR_CLOSED ? ",\"state\":\"closed\"}\n" : state == WEIR_OPEN ? ",\"state\":\"open\"}\n" : ",\"state\":\"half_open\"}\n");
  }
  return 0;
}
