/* Intrusive, circular, doubly linked lists: each item embeds a link, and OWNER leads back to it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct link {
  struct link *previous, *next;
};

typedef struct link list_link;

#define OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may take `link` out of the list. */
// NOLINTBEGIN(bugprone-macro-parentheses): a name
#define LIST_EACH(link, head)                                                                      \
  for (list_link *link = (head)->next, *link##_next = NULL;                                        \
       link != (head) && (link##_next = link->next); link = link##_next)
// NOLINTEND(bugprone-macro-parentheses)

static inline void list_init(struct link *head) { head->previous = head->next = head; }
static inline bool list_is_empty(const struct link *head) { return head->next == head; }

static inline void list_insert_after(struct link *place, struct link *link) {
  link->previous = place;
  link->next = place->next;
  place->next->previous = link;
  place->next = link;
}

static inline void list_append(struct link *head, struct link *link) {
  list_insert_after(head->previous, link);
}

static inline void list_remove(struct link *link) {
  link->previous->next = link->next;
  link->next->previous = link->previous;
}

/* The list must not be empty. */
static inline struct link *list_take_first(struct link *head) {
  struct link *first = head->next;
  head->next = first->next;
  first->next->previous = head;
  return first;
}
