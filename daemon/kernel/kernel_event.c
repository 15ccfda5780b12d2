#include "daemon/kernel/kernel_event.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <perf/core.h>
#include <perf/cpumap.h>
#include <perf/evlist.h>
#include <perf/evsel.h>
#include <perf/threadmap.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/kernel/host.h"
#include "daemon/own_work.h"

#define MAX_CLOSED_IN_PLACE 64

struct kernel_event {
    struct perf_evsel *selector; /* NULL for a cgroup's event, which libperf cannot open */
    int descriptor;
    uint64_t id;
    uint64_t read_format;
};

DEFINE_CLEANUP(struct perf_cpu_map *, perf_cpu_map__put)
DEFINE_CLEANUP(struct perf_thread_map *, perf_thread_map__put)

static struct perf_event_attr complete_attributes(const struct perf_event_attr *given,
                                                  const struct event_target *target, bool leads)
{
    struct perf_event_attr attributes = *given;
    attributes.size = sizeof attributes;
    attributes.disabled = leads;
    attributes.inherit = (target->kind == TARGET_FAMILY || target->kind == TARGET_COMMAND) &&
                         !target->without_children;
    attributes.enable_on_exec = leads && target->kind == TARGET_COMMAND;
    attributes.read_format |=
        PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    return attributes;
}

static bool has_id(int descriptor, uint64_t id)
{
    uint64_t found = 0;
    return ioctl(descriptor, PERF_EVENT_IOC_ID, &found) == 0 && found == id;
}

/*
 * libperf's public headers give no way to an event's descriptor. It is `likely`, the lowest that
 * was free, unless another thread opened or closed one meanwhile. Then it is sought outwards from
 * there.
 */
static int find_descriptor(uint64_t id, int likely)
{
    const int64_t limit = (int64_t)MIN(host_limit(RLIMIT_NOFILE), INT_MAX / 2U);
    for (int distance = 0; distance < limit; distance++) {
        if (has_id(likely + distance, id))
            return likely + distance;
        if (has_id(likely - distance, id))
            return likely - distance;
    }
    return -EBADF;
}

static int open_selector(struct kernel_event *event, const struct event_target *target, int *likely)
{
    char cpu[16] = ""; /* means any CPU; libperf's function for that has changed its name */
    pid_t thread = target->kind == TARGET_CPU ? -1 : target->id;
    if (target->cpu >= 0)
        snprintf(cpu, sizeof cpu, "%d", target->cpu);
    CLEANUP(perf_cpu_map__put_pointer)
    struct perf_cpu_map *cpus = perf_cpu_map__new(cpu);
    CLEANUP(perf_thread_map__put_pointer)
    struct perf_thread_map *threads = perf_thread_map__new_array(1, &thread);
    if (!cpus || !threads)
        return -ENOMEM;

    *likely = open("/", O_PATH | O_CLOEXEC);
    if (*likely < 0)
        return -errno;
    close(*likely);
    return perf_evsel__open(event->selector, cpus, threads);
}

/* Once its whole group is open: libperf cannot read a leader that has only some of its members. */
static int identify_selector(struct kernel_event *event, int likely)
{
    struct perf_counts_values counts;
    int result = perf_evsel__read(event->selector, 0, 0, &counts);
    if (result == 0)
        result = find_descriptor(counts.id, likely);
    if (result < 0)
        return result;
    event->id = counts.id;
    event->descriptor = result;
    return fcntl(event->descriptor, F_SETFD, FD_CLOEXEC) < 0 ? -errno : 0;
}

static int open_in_cgroup(struct kernel_event *event, struct perf_event_attr *attributes,
                          const struct event_target *target, int leader)
{
    event->descriptor = (int)syscall(SYS_perf_event_open, attributes, target->id, target->cpu,
                                     leader, PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_CLOEXEC);
    if (event->descriptor < 0 || ioctl(event->descriptor, PERF_EVENT_IOC_ID, &event->id) < 0)
        return -errno;
    return 0;
}

/* libperf makes a group only of a list's members. They stay a group when the list is gone. */
static int join_group(struct kernel_event **events, size_t count)
{
    struct perf_evlist *list = perf_evlist__new();
    if (!list)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        perf_evlist__add(list, events[i]->selector);
    perf_evlist__set_leader(list);
    for (size_t i = 0; i < count; i++)
        perf_evlist__remove(list, events[i]->selector);
    perf_evlist__delete(list);
    return 0;
}

static int open_members(struct perf_event_attr *attributes, size_t count,
                        const struct event_target *target, struct kernel_event **events,
                        size_t *failed)
{
    const bool in_cgroup = target->kind == TARGET_CGROUP;
    for (size_t i = 0; i < count; i++) {
        events[i] = malloc(sizeof *events[i]);
        if (!events[i])
            return -ENOMEM;
        *events[i] =
            (struct kernel_event){.descriptor = -1, .read_format = attributes[i].read_format};
        if (!in_cgroup && !(events[i]->selector = perf_evsel__new(&attributes[i])))
            return -ENOMEM;
    }
    int likely[KERNEL_GROUP_MAX_EVENTS] = {0};
    int result = in_cgroup ? 0 : join_group(events, count);
    for (size_t i = 0; i < count && result == 0; i++) {
        *failed = i;
        result = in_cgroup
                     ? open_in_cgroup(events[i], &attributes[i], target, events[0]->descriptor)
                     : open_selector(events[i], target, &likely[i]);
    }
    for (size_t i = 0; i < count && result == 0 && !in_cgroup; i++) {
        *failed = i;
        result = identify_selector(events[i], likely[i]);
    }
    return result;
}

/* AMD's precise sampling cannot exclude guests, and Apple's PMU counts only if it does. */
static bool may_be_about_guests(const struct perf_event_attr *attributes, int refusal)
{
    return attributes->exclude_guest ? refusal == -EINVAL && attributes->precise_ip
                                     : refusal == -EOPNOTSUPP && !attributes->exclude_host;
}

int kernel_event_open_group(const struct perf_event_attr *given, size_t count,
                            const struct event_target *target, struct kernel_event **events,
                            size_t *failed)
{
    struct perf_event_attr attributes[KERNEL_GROUP_MAX_EVENTS];
    *failed = 0;
    assert(count > 0 && count <= COUNT_OF(attributes));
    for (size_t i = 0; i < count; i++)
        attributes[i] = complete_attributes(&given[i], target, i == 0);
    for (;;) {
        struct kernel_event *opened[KERNEL_GROUP_MAX_EVENTS] = {NULL};
        const int result = open_members(attributes, count, target, opened, failed);
        if (result == 0) {
            memcpy((void *)events, (void *)opened, count * sizeof(struct kernel_event *));
            return 0;
        }
        for (size_t i = count; i-- > 0;)
            kernel_event_close(opened[i]);
        struct perf_event_attr *member = &attributes[*failed];
        if (member->exclude_guest != given[*failed].exclude_guest ||
            !may_be_about_guests(member, result))
            return result;
        member->exclude_guest = !member->exclude_guest;
    }
}

int kernel_event_try(const struct perf_event_attr *attributes, const struct event_target *target)
{
    CLEANUP(kernel_event_close_pointer) struct kernel_event *event = NULL;
    return kernel_event_open(attributes, target, &event);
}

int kernel_event_open(const struct perf_event_attr *attributes, const struct event_target *target,
                      struct kernel_event **event)
{
    return kernel_event_open_group(attributes, 1, target, event, &(size_t){0});
}

void kernel_event_close(struct kernel_event *event)
{
    if (!event)
        return;
    if (event->selector) {
        perf_evsel__munmap(event->selector);
        perf_evsel__close(event->selector);
        perf_evsel__delete(event->selector);
    } else {
        close_descriptor(&event->descriptor);
    }
    free(event);
}

/* The list ends with NULL. */
static void *close_in_background(void *list)
{
    own_work_begin_thread("perftaped-close");
    for (struct kernel_event **event = list; *event; event++)
        kernel_event_close(*event);
    free(list);
    return NULL;
}

void kernel_event_close_all(kernel_event_list *events)
{
    pthread_t thread;
    if (events->count > MAX_CLOSED_IN_PLACE && ARRAY_PUSH(events, NULL) &&
        pthread_create(&thread, NULL, close_in_background, (void *)events->items) == 0) {
        pthread_detach(thread);
        *events = (kernel_event_list){0};
    }
    ARRAY_FOR_EACH(event, events)
        kernel_event_close(*event);
    ARRAY_FREE(events);
}

int kernel_event_descriptor(const struct kernel_event *event)
{
    return event->descriptor;
}

uint64_t kernel_event_id(const struct kernel_event *event)
{
    return event->id;
}

int kernel_event_enable(struct kernel_event *event)
{
    return ioctl(event->descriptor, PERF_EVENT_IOC_ENABLE, 0) < 0 ? -errno : 0;
}

int kernel_event_disable(struct kernel_event *event)
{
    return ioctl(event->descriptor, PERF_EVENT_IOC_DISABLE, 0) < 0 ? -errno : 0;
}

int kernel_event_set_filter(struct kernel_event *event, const char *filter)
{
    return ioctl(event->descriptor, PERF_EVENT_IOC_SET_FILTER, filter) < 0 ? -errno : 0;
}

/* For what libperf cannot read: a cgroup's event, and a group without allocating. */
static int read_descriptor(const struct kernel_event *event, struct kernel_count *count)
{
    uint64_t words[3 + 3 * KERNEL_GROUP_MAX_EVENTS] = {0};
    const ssize_t size = read(event->descriptor, words, sizeof words);
    if (size <= 0)
        return size < 0 ? -errno : -ENODATA;
    const bool is_group = event->read_format & PERF_FORMAT_GROUP;
    *count = (struct kernel_count){
        .value = words[is_group ? 3 : 0],
        .enabled = words[1],
        .running = words[2],
        .lost = event->read_format & PERF_FORMAT_LOST ? words[is_group ? 5 : 4] : 0,
    };
    return 0;
}

int kernel_event_read(struct kernel_event *event, struct kernel_count *count)
{
    if (!event->selector || (event->read_format & PERF_FORMAT_GROUP))
        return read_descriptor(event, count);

    /* A pinned event that lost its counter reads as empty, and libperf then returns -errno. */
    struct perf_counts_values values;
    errno = ENODATA;
    const int result = perf_evsel__read(event->selector, 0, 0, &values);
    if (result < 0)
        return result;
    *count = (struct kernel_count){values.val, values.ena, values.run, values.lost};
    return 0;
}

static bool stands_still(struct kernel_event *event, useconds_t pause)
{
    struct kernel_count first = {0};
    struct kernel_count second = {0};
    return kernel_event_read(event, &first) == 0 && (pause == 0 || usleep(pause) == 0) &&
           kernel_event_read(event, &second) == 0 && second.enabled == first.enabled;
}

bool kernel_event_has_stopped(struct kernel_event *event)
{
    /* Without a stable TSC the kernel's clock can pause until its next tick, which may be 10 ms. */
    return stands_still(event, 0) && stands_still(event, 20000);
}

int kernel_event_map(struct kernel_event *event, size_t pages, struct perf_event_mmap_page **page)
{
    assert(event->selector);
    libperf_init(NULL); /* which is how it learns the page size */
    errno = ENOMEM;
    if (perf_evsel__mmap(event->selector, (int)pages) < 0)
        return -errno;
    *page = perf_evsel__mmap_base(event->selector, 0, 0);
    return 0;
}

int kernel_event_redirect(struct kernel_event *event, const struct kernel_event *owner)
{
    return ioctl(event->descriptor, PERF_EVENT_IOC_SET_OUTPUT, owner->descriptor) < 0 ? -errno : 0;
}

int cpu_list_parse(const char *text, cpu_list *cpus)
{
    CLEANUP(perf_cpu_map__put_pointer) struct perf_cpu_map *map = perf_cpu_map__new(text);
    if (!map)
        return -ENOMEM;
    for (int i = 0; i < perf_cpu_map__nr(map); i++) {
        const int cpu = perf_cpu_map__cpu(map, i).cpu;
        if (cpu >= 0 && !ARRAY_PUSH(cpus, cpu))
            return -ENOMEM;
    }
    return 0;
}

void cpu_list_release(cpu_list *cpus)
{
    ARRAY_FREE(cpus);
}

bool cpu_list_has(const cpu_list *cpus, int cpu)
{
    ARRAY_FOR_EACH(listed, cpus)
        if (*listed == cpu)
            return true;
    return false;
}
