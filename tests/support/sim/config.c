/* The environment variables that sim.h lists. A value that makes no sense aborts. */
#include "tests/support/sim/driver.h"
#include <ctype.h>

Config config;

static const char *variable(const char *name) {
  const char *value = getenv(name); // NOLINT(concurrency-mt-unsafe): read once, at start-up
  return value && *value ? value : NULL;
}

uint64_t parse_size(const char *what, const char *text) {
  static const char units[] = "KMGT";
  char *end = NULL;
  uint64_t value = strtoull(text, &end, 10);
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
  unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;
  if (!isdigit((unsigned char)*text) || end[unit ? 1 : 0] || value > (UINT64_MAX / 4) >> shift)
    die("%s is \"%s\"; expected a whole number with an optional K, M, G or T", what, text);
  return value << shift;
}

static uint64_t number(const char *name, uint64_t fallback, uint64_t least, uint64_t most) {
  const char *text = variable(name);
  uint64_t value = text ? parse_size(name, text) : fallback;
  if (value < least || value > most)
    die("%s is \"%s\"; expected %lu to %lu", name, text, least, most);
  return value;
}

/* Reads distinct card numbers up to the first entry that is none, as the driver does. */
static int card_list(const char *text, int card_count, int cards[MAX_DEVICES]) {
  int count = 0;
  uint32_t seen = 0;
  while (isdigit((unsigned char)*text)) {
    char *end = NULL;
    long card = strtol(text, &end, 10);
    if (card >= card_count || (seen & device_bit((int)card))) break;
    seen |= device_bit((int)card);
    cards[count++] = (int)card;
    text = end + (*end == ',');
  }
  return count;
}

static bool lists_card(const char *name, int card) {
  const char *text = variable(name);
  if (!text) return false;
  if (text[strspn(text, "01234567,")])
    die("%s is \"%s\"; expected card numbers such as 0,2", name, text);
  return strchr(text, '0' + card) != NULL;
}

static void read_failure_plan(const char *text) {
  char *end = NULL;
  uint64_t nth = strtoull(text, &end, 10);
  bool from_then_on = *end == '+';
  end += from_then_on;
  long code = *end == ':' ? strtol(end + 1, &end, 10) : CUDA_ERROR_OUT_OF_MEMORY;
  if (!isdigit((unsigned char)*text) || code <= 0 || code > CUDA_ERROR_UNKNOWN ||
      (*end && *end != ':'))
    die("SIM_FAIL is \"%s\"; expected N[+][:CODE[:FUNCTION]]", text);
  plan_failure(*end ? end + 1 : NULL, nth, from_then_on, (CUresult)code);
}

void configure(void) {
  const uint64_t gib = 1024 * MIB;
  config.version = (int)number("SIM_DRIVER_VERSION", 13000, 11000, 99999);
  config.card_bytes = number("SIM_MEMORY", 80 * gib, PAGE, 1024 * gib);
  config.host_bytes = number("SIM_HOST_MEMORY", 256 * gib, 0, UINT64_MAX);
  config.host_nodes = (int)number("SIM_HOST_NODES", 1, 1, MAX_NODES);
  config.no_mempolicy = number("SIM_NO_MEMPOLICY", 0, 0, 1);
  config.context_bytes = number("SIM_CONTEXT_MEMORY", 0, 0, UINT64_MAX);
  config.margin_bytes = number("SIM_MARGIN", 0, 0, UINT64_MAX);
  config.bus_rate = number("SIM_BUS", 0, 0, UINT64_MAX);
  config.no_peers = number("SIM_NO_PEERS", 0, 0, 1);
  config.eager = number("SIM_EAGER", 0, 0, 1);
  config.lenient = number("SIM_LENIENT", 0, 0, 1);
  config.shared_path = variable("SIM_SHARED");
  const char *failure = variable("SIM_FAIL");
  if (failure) read_failure_plan(failure);

  int cards[MAX_DEVICES];
  const char *visible = getenv("CUDA_VISIBLE_DEVICES"); // NOLINT(concurrency-mt-unsafe): as above
  int card_count = (int)number("SIM_DEVICES", 1, 1, MAX_DEVICES);
  config.device_count = card_list(visible ? visible : "0,1,2,3,4,5,6,7", card_count, cards);
  for (int i = 0; i < config.device_count; i++)
    devices[i] = (Device){.card = cards[i],
                          .has_vmm = !lists_card("SIM_NO_VMM", cards[i]),
                          .has_host_pages = !lists_card("SIM_NO_HOST_PAGES", cards[i]),
                          .integrated = lists_card("SIM_INTEGRATED", cards[i]),
                          .has_pools = !lists_card("SIM_NO_POOLS", cards[i])};
}
