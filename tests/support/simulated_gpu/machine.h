/* The simulated machine. `Machine` in machine.py has the same fields, and fills them in. */
#include <stddef.h>

#define MOST_CARDS 8

extern struct machine {
  size_t memory_bytes;
  int installed_cards, visible_cards, capabilities[MOST_CARDS];
  int driver_version, throttle_flags, spills, is_mig, is_integrated;
} machine;
