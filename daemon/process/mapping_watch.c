#include "daemon/process/mapping_watch.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "daemon/drain/ring.h"
#include "daemon/kernel/host.h"
#include "daemon/kernel/kernel_event.h"
#include "daemon/own_work.h"
#include "daemon/python/finder.h"
#include "daemon/symbols/procfs.h"
#include "lib/base/clock.h"
#include "lib/base/lock.h"

#define RING_PAGES 4
#define REST (10 * MILLISECOND) /* between two wakeups, however many processes start */
#define WAIT_FOR_THREAD SECOND

struct mapping_watch {
    struct kept_files *kept;
    struct python_finder *python;
    pthread_mutex_t lock; /* of the listener */
    struct haste_listener listener;
    pthread_t thread;
    int32_t pid;
    char *cgroup;
    kernel_event_list events;
    ARRAY(struct ring) rings;
    ARRAY(struct pollfd) polled; /* what stops the thread, and then each ring */
    uint64_t scratch[RECORD_MAX_SIZE / sizeof(uint64_t)];
};

static void read_record(struct mapping_watch *watch, const struct perf_event_header *header)
{
    struct process_record record;
    if (header->type != PERF_RECORD_MMAP2 ||
        process_record_parse(header->type, header->misc,
                             cursor_over_native(header + 1, header->size - sizeof *header),
                             &record) <= 0 ||
        record.mmap.identity.inode == 0 || record.mmap.is_shared || record.pid <= 0)
        return;
    if (runtime_file_needs_haste(record.text)) {
        LOCK_SCOPE(&watch->lock);
        if (watch->listener.hear)
            watch->listener.hear(watch->listener.context);
    }
    python_finder_see(watch->python, record.pid,
                      &(struct mapped_code){record.mmap.start, record.mmap.size, record.mmap.offset,
                                            record.mmap.identity, .path = record.text});
    kept_files_add(watch->kept, &(struct code_file){.kind = MODULE_FILE,
                                                    .path = (char *)record.text,
                                                    .identity = record.mmap.identity,
                                                    .first_mapped = clock_now(),
                                                    .user = {.pid = record.pid,
                                                             .start = record.mmap.start,
                                                             .size = record.mmap.size}});
}

static void drain(struct mapping_watch *watch, struct ring *ring)
{
    const uint64_t head = ring_head(ring);
    const struct perf_event_header *header;
    for (uint64_t position = ring->tail;
         position < head && (header = ring_record(ring, position, head, (uint8_t *)watch->scratch));
         position += header->size)
        read_record(watch, header);
    ring_consume(ring, head);
}

static void keep_executables(const struct mapping_watch *watch)
{
    id_list pids = {0};
    if (watch->pid != 0)
        (void)ARRAY_PUSH(&pids, watch->pid);
    else if (watch->cgroup)
        procfs_list_cgroup(watch->cgroup, &pids);
    else
        procfs_list_ids("/proc", &pids);
    ARRAY_FOR_EACH(pid, &pids)
        kept_files_add_executable(watch->kept, *pid);
    ARRAY_FREE(&pids);
}

static void wait_for(struct pollfd *polled, size_t count, uint64_t deadline)
{
    const struct timespec left = clock_timespec(time_subtract(deadline, clock_now()));
    ppoll(polled, count, deadline == TIME_NEVER ? NULL : &left, NULL);
}

static void *run(void *context)
{
    struct mapping_watch *watch = context;
    struct pollfd *polled = watch->polled.items;
    own_work_begin_thread("perftaped-files");
    keep_executables(watch);
    while (!polled[0].revents) {
        wait_for(polled, watch->polled.count, kept_files_expire(watch->kept));
        bool has_read = false;
        for (size_t i = 0; i < watch->rings.count; i++) {
            if (!polled[i + 1].revents)
                continue;
            drain(watch, &watch->rings.items[i]);
            has_read = true;
            if (polled[i + 1].revents & ~POLLIN) /* all that it watched has ended */
                polled[i + 1].fd = -1;
        }
        if (has_read)
            wait_for(polled, 1, clock_now() + REST);
    }
    return NULL;
}

static void destroy(struct mapping_watch *watch)
{
    if (watch->polled.count > 0)
        close(watch->polled.items[0].fd);
    kernel_event_close_all(&watch->events);
    ARRAY_FREE(&watch->events);
    ARRAY_FREE(&watch->rings);
    ARRAY_FREE(&watch->polled);
    kept_files_drop(watch->kept);
    python_finder_drop(watch->python);
    pthread_mutex_destroy(&watch->lock);
    free(watch->cgroup);
    free(watch);
}

DEFINE_CLEANUP(struct mapping_watch *, destroy)

static void watch_cpu(struct mapping_watch *watch, int cpu)
{
    struct perf_event_attr attributes = host_dummy_event();
    attributes.mmap = attributes.mmap2 = attributes.watermark = 1;
    attributes.wakeup_watermark = 1;
    const struct event_target target = {watch->pid ? TARGET_FAMILY : TARGET_CPU, watch->pid, cpu,
                                        false};
    CLEANUP(kernel_event_close_pointer) struct kernel_event *event = NULL;
    struct perf_event_mmap_page *page;
    if (!ARRAY_RESERVE(&watch->events, 1) || !ARRAY_RESERVE(&watch->rings, 1) ||
        !ARRAY_RESERVE(&watch->polled, 1) || kernel_event_open(&attributes, &target, &event) < 0 ||
        kernel_event_map(event, RING_PAGES, &page) < 0 || kernel_event_enable(event) < 0)
        return;
    watch->rings.items[watch->rings.count++] = ring_over(page);
    watch->polled.items[watch->polled.count++] =
        (struct pollfd){kernel_event_descriptor(event), POLLIN, 0};
    watch->events.items[watch->events.count++] = TAKE_POINTER(event);
}

struct mapping_watch *mapping_watch_start(struct kept_files *kept, struct python_finder *python,
                                          struct haste_listener listener, int32_t pid,
                                          const char *cgroup)
{
    CLEANUP(destroy_pointer) struct mapping_watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return NULL;
    watch->kept = kept_files_hold(kept);
    watch->python = python_finder_hold(python);
    pthread_mutex_init(&watch->lock, NULL);
    watch->listener = listener;
    watch->pid = pid;
    CLEANUP(close_descriptor) int stop = eventfd(0, EFD_CLOEXEC);
    if (stop < 0 || (cgroup && !(watch->cgroup = strdup(cgroup))) ||
        !ARRAY_RESERVE(&watch->polled, 1))
        return NULL;
    watch->polled.items[watch->polled.count++] = (struct pollfd){take_descriptor(&stop), POLLIN, 0};
    CLEANUP(cpu_list_release) cpu_list cpus = {0};
    struct error error;
    host_cpus("online", &cpus, &error);
    ARRAY_FOR_EACH(cpu, &cpus)
        watch_cpu(watch, *cpu);
    return pthread_create(&watch->thread, NULL, run, watch) == 0 ? TAKE_POINTER(watch) : NULL;
}

void mapping_watch_stop(struct mapping_watch *watch)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->lock);
    watch->listener.hear = NULL;
    pthread_mutex_unlock(&watch->lock);
    eventfd_write(watch->polled.items[0].fd, 1);
    /* A thread that hangs on a user's file system is left to end with the daemon. */
    const struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + WAIT_FOR_THREAD);
    if (pthread_timedjoin_np(watch->thread, NULL, &deadline) == 0)
        destroy(watch);
}
