/*
 * Fills a process table with what no record tells, from /proc and /sys. It reads all the processes
 * of a recorder's scope at the start and after records were lost, and answers the table's questions
 * about single ones. It belongs to the annotator's thread.
 */
#pragma once

#include "lib/format/stream.h"
#include "lib/process/process_table.h"

struct process_scan;
struct python_finder;

/*
 * With neither part of a scope, it is the whole system. The finder, which may be NULL, hears of the
 * mappings that enter the table. NULL without memory.
 */
struct process_scan *process_scan_new(int32_t scope_pid, const char *scope_cgroup,
                                      struct python_finder *python);
void process_scan_free(struct process_scan *scan);
const struct process_host *process_scan_host(const struct process_scan *scan);

/* Call it before those below. It reads the kernel's place, and the cgroups if samples have them. */
void process_scan_attach(struct process_scan *scan, struct process_table *table,
                         const struct stream *stream, bool wants_arguments);

/* Lists the scope's processes, for process_scan_step. */
void process_scan_start(struct process_scan *scan);
/* Lists them again after a loss of records, but not too often. True if any were listed. */
bool process_scan_make_up(struct process_scan *scan, uint64_t lost_at);
/* Reads one listed process. False if none was left. */
bool process_scan_step(struct process_scan *scan);

/* The last process that the table has seen map a file that needs haste, since the last call; or 0.
 */
int32_t process_scan_take_hasty(struct process_scan *scan);

/* When that is due, ends the threads and processes that are gone though no record said so. */
void process_scan_sweep(struct process_scan *scan);
