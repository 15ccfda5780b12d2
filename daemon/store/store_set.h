/*
 * The store set is everything that the daemon keeps: its directory, a store for each recorder, and
 * the writer that fills them. After each of the writer's wakeups it applies retention to them all.
 *
 * Unless it says otherwise, a function is for the main thread and does not wait for the disk.
 */
#pragma once

#include "daemon/store/writer.h"

struct store_set;

struct store_set_status {
    uint64_t free_bytes; /* of the file system, when it was last looked at */
    uint64_t keep_free;
    uint64_t pins;
    uint64_t pin_bytes;
    uint64_t pin_quota;
};

/* Creates and locks the directory, adopts what is in it, and starts the writer. It waits for the
 * disk. */
int store_set_new(const struct config *config, struct store_set **made, struct error *error);
/* Takes the new keep-free, pin-size, group and labels. */
int store_set_configure(struct store_set *set, const struct config *config, struct error *error);
/*
 * Once the writer's inputs are closed: waits until all is written and synced. Negative if samples
 * were lost, and not even a gap could be stored for them.
 */
int store_set_finish(struct store_set *set);
/* Finishes if need be, and frees the stores too. Free the request worker and every extract first.
 */
void store_set_free(struct store_set *set);

/* The store of that name. A new one looks for its folder; one that exists takes the new settings.
 */
int store_set_open(struct store_set *set, const char *name, const struct store_config *config,
                   struct store **opened, struct error *error);

/* Any thread may call the following. */

struct root *store_set_root(struct store_set *set);
struct writer *store_set_writer(const struct store_set *set);
struct host_notes *store_set_host(const struct store_set *set);
bool store_set_has(struct store_set *set, const char *name);
/* Visits the stores that `recorders` selects, until one visit fails. */
int store_set_visit(struct store_set *set, const text_list *recorders, store_visitor *visit,
                    void *context);
void store_set_count_pins(struct store_set *set, uint64_t count, uint64_t bytes);
void store_set_get_status(struct store_set *set, struct store_set_status *status);
