/*
 * The events that `process-events = yes` records. Each has EVENT_IS_OF_PROCESSES, and its samples
 * are timed and have no stacks. Each has a ceiling of its own, and a `shed` gap counts what was
 * over it. A host that cannot record one leaves it out of the stream.
 */
#pragma once

/*
 * The kernel killed a process for its memory. The sample's thread is the one that asked for more.
 *   victim_pid, victim_tid, victim_comm, victim_cgroup (that of its memory)
 *   limit_of: "cgroup", "host", or "" if the kernel did not show it
 *   limit_cgroup, limit: with "cgroup", the one whose limit was reached, and its bytes
 */
#define PROCESS_EVENT_OOM_KILL "oom-kill"

/*
 * A signal killed, stopped or continued a process. The sample's thread is the sender, if
 * `sent_by` is "process". The kernel sends those of faults, timers, terminals and limits.
 *   victim_pid, victim_tid, victim_comm, signal (its number)
 *   effect: "kill", "stop" or "continue"
 *   sent_by: "process", "kernel", or "" if the sending was not seen
 * The SIGKILL of an OOM kill is one of these too.
 */
#define PROCESS_EVENT_SIGNAL "signal"

/*
 * The sample's process began a new program, so its process_info has the script and the parent.
 *   filename, parent_pid
 *   arguments: only with `command-lines = yes`
 */
#define PROCESS_EVENT_EXEC "exec"
