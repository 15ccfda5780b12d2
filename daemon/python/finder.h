/*
 * Finds the processes that run Python, and tells the walker in the kernel where their interpreter
 * is. It hears of every mapping of code, and passes over all but those with Python's name. The
 * sandbox reads such a file once. A thread does the rest, and is started for the first of them.
 */
#pragma once

#include "daemon/bpf/python.h"
#include "lib/process/module.h"

struct python_finder;
struct symbolizer;

/*
 * Borrows both until python_finder_stop. Without a walker, it only logs the `obstacle` when it
 * first sees Python. NULL without memory.
 */
struct python_finder *python_finder_new(const char *recorder, struct symbolizer *symbolizer,
                                        struct python_walker *walker, const struct error *obstacle);
/* Ends its work, and frees the walker. It may still be told of mappings. */
void python_finder_stop(struct python_finder *finder);

/* Any thread may call the rest, which all take NULL. The last drop frees it. */
struct python_finder *python_finder_hold(struct python_finder *finder);
void python_finder_drop(struct python_finder *finder);
/* It does not wait. */
void python_finder_see(struct python_finder *finder, int32_t pid, const struct mapped_code *code);
