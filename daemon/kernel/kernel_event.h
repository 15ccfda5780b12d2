/*
 * The one adapter over libperf. A kernel event is one descriptor: one event on one CPU, for one
 * target. Opening and closing can block, so draining threads only read counts.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base/array.h"
#include "lib/base/cleanup.h"
#include "lib/base/error.h"

#define KERNEL_GROUP_MAX_EVENTS 32

enum target_kind {
    TARGET_CPU,     /* whatever runs on the CPU */
    TARGET_CGROUP,  /* `id` is a descriptor of its directory */
    TARGET_THREAD,  /* `id` is a tid, or 0 for the calling thread; no children */
    TARGET_FAMILY,  /* `id` is a tid; with the threads and processes that it starts */
    TARGET_COMMAND, /* the same, and its next exec enables the event */
};

struct event_target {
    enum target_kind kind;
    int id;
    int cpu;
    bool without_children; /* for an event that the kernel cannot pass on to them */
};

struct kernel_count {
    uint64_t value;
    uint64_t enabled;
    uint64_t running;
    uint64_t lost; /* with PERF_FORMAT_LOST */
};

struct kernel_event;

/*
 * Opens a group, whose leader is the first, disabled until kernel_event_enable of the leader. Sets
 * `size`, `disabled`, `inherit` and `enable_on_exec` as the target needs, and adds the id and times
 * to `read_format`. `exclude_guest` gives way to what the PMU demands. On failure `*failed` is the
 * member that was refused.
 */
int kernel_event_open_group(const struct perf_event_attr *given, size_t count,
                            const struct event_target *target, struct kernel_event **events,
                            size_t *failed);
int kernel_event_open(const struct perf_event_attr *attributes, const struct event_target *target,
                      struct kernel_event **event);
/* Opens it and closes it again. */
int kernel_event_try(const struct perf_event_attr *attributes, const struct event_target *target);
/* Takes NULL. Unmaps the ring too. */
void kernel_event_close(struct kernel_event *event);
DEFINE_CLEANUP(struct kernel_event *, kernel_event_close)

typedef ARRAY(struct kernel_event *) kernel_event_list;
/* Empties the list. Closing many events is slow, so then a thread of their own closes them. */
void kernel_event_close_all(kernel_event_list *events);

/* Words a refusal to open: names the event, the cause and the remedy. Returns `code`. */
int kernel_event_explain(struct error *error, int code, const char *name,
                         const struct perf_event_attr *attributes,
                         const struct event_target *target);
/* Whether a refusal means that this host has no such event. */
bool kernel_event_is_missing(int code);
/* Whether it means that the target's CPU lacks an event that another has, as on hybrid CPUs. */
bool kernel_event_is_elsewhere(int code, const struct perf_event_attr *attributes,
                               const struct event_target *target);

int kernel_event_descriptor(const struct kernel_event *event);
uint64_t kernel_event_id(const struct kernel_event *event);

int kernel_event_enable(struct kernel_event *event);
int kernel_event_disable(struct kernel_event *event);
/* Only once for each event. */
int kernel_event_set_filter(struct kernel_event *event, const char *filter);
/* Of this member alone, with what its children counted. Any thread may call it. */
int kernel_event_read(struct kernel_event *event, struct kernel_count *count);

/* For an enabled TARGET_CPU event: going offline stops it for good, even if the CPU returns. */
bool kernel_event_has_stopped(struct kernel_event *event);

/* Appends the CPUs of a list such as "0,8-11", ascending. */
typedef ARRAY(int) cpu_list;
int cpu_list_parse(const char *text, cpu_list *cpus);
void cpu_list_release(cpu_list *cpus);
bool cpu_list_has(const cpu_list *cpus, int cpu);

/* Maps a control page and `pages` of data, a power of two, until it is closed. Not for a cgroup. */
int kernel_event_map(struct kernel_event *event, size_t pages, struct perf_event_mmap_page **page);
/* Sends the event's records to the ring of `owner`, which has the same CPU and clock. */
int kernel_event_redirect(struct kernel_event *event, const struct kernel_event *owner);
