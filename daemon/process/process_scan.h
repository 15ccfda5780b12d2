/* Fills the process table from /proc, for what no record tells. */
#pragma once

#include "daemon/process/process_table.h"

/* Reads a process. What is new to the table has always been so; what differs changed at `time`. */
void process_scan_read(struct process_table *table, int32_t pid, uint64_t time);
/* Reads a thread that the table lacks, and if need be its process. */
void process_scan_read_thread(struct process_table *table, int32_t tid);

/* Ends the threads and processes that are gone though no record said so. */
void process_scan_sweep(struct process_table *table);

/* Reads the cgroup of a living process, unless its samples have shown that lately. */
void process_scan_cgroup(struct process_table *table, struct process *process, uint64_t now);

/*
 * An inode can be overwritten. This number is equal for mappings of it, made at `time`, only if its
 * contents were: it is the file's ctime or, where that proves nothing, the round.
 */
uint64_t process_scan_file_version(struct process_table *table, const struct process *process,
                                   const struct maps_line *line, uint64_t time);
