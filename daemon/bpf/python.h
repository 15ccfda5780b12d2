/*
 * Loads the walker of Python's frames (python.bpf.h) for one recorder, and keeps its table of the
 * processes that run Python. It runs at no timer until the first of them is added.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base/error.h"
#include "lib/runtime/python_record.h"

struct bpf_object;
struct python_walker;

/*
 * It walks before each sample of the clocks that have `clock_tag` in their config2, or that plus 1
 * if they leave out the kernel's samples; 0 if there are none. The message of a failure reads well
 * after "because".
 */
int python_walker_new(uint64_t clock_tag, struct python_walker **walker, struct error *error);
/* Takes NULL. */
void python_walker_free(struct python_walker *walker);

/*
 * For another object that includes python.bpf.h, before it is loaded. Returns what its
 * `python_is_on` must be set to. `walker` may be NULL.
 */
bool python_walker_share(const struct python_walker *walker, struct bpf_object *object);

/* Where the records of a CPU go: to a PERF_COUNT_SW_BPF_OUTPUT event, or with -1 nowhere. */
int python_walker_set_output(const struct python_walker *walker, int cpu, int descriptor);

/* These two belong to one thread, which need not be that of the others. */
int python_walker_add(struct python_walker *walker, const struct python_family *family,
                      const struct python_interpreter *interpreter);
/* Returns how many are left. */
size_t python_walker_prune(const struct python_walker *walker,
                           bool (*is_alive)(void *context, const struct python_family *family),
                           void *context);
