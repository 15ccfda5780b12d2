/* Fills the process table from /proc, for what no record tells. */
#pragma once

#include "daemon/process/process_table.h"

/* Reads a process. What is new to the table has always been so; what differs changed at `time`. */
void process_scan_read(struct process_table *table, int32_t pid, uint64_t time);
/* Reads a thread that the table lacks, and if need be its process. */
void process_scan_read_thread(struct process_table *table, int32_t tid);

/* Ends the threads and processes that are gone though no record said so. */
void process_scan_sweep(struct process_table *table);

/*
 * No record tells of a move between cgroups, so it is read when due. A process that ended before
 * that is taken to have been in its parent's. Returns a path that the caller frees, or NULL if
 * nothing has changed.
 */
char *process_scan_new_cgroup(struct process_table *table, struct process *process, uint64_t now);
