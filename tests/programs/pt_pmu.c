/*
 * Preloaded into perftaped, it stands in for Intel PT. The event becomes a real dummy event, so its
 * data ring and context switches are the kernel's. Its AUX area is the file $PT_RINGS/CPU, which
 * pt_player writes; the eight bytes after the ring count what was written.
 *
 * It keeps the kernel's rules: perf_mmap's for the area's place, and pt_event_stop's, that the head
 * is a place in the ring and is published only when the event stops.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PT_TYPE 4242
#define PT_BRANCH_AND_TSC (1 | 1 << 13 | 1 << 10)
#define MAX_DESCRIPTORS 4096
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static struct {
    int is_traced;
    int cpu;
    struct perf_event_mmap_page *page;
    const uint64_t *written;
} events[MAX_DESCRIPTORS];

static int is_traced(int descriptor)
{
    return descriptor >= 0 && descriptor < MAX_DESCRIPTORS && events[descriptor].is_traced;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved
long syscall(long number, ...)
{
    long given[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        given[i] = va_arg(arguments, long);
    va_end(arguments);

    struct perf_event_attr dummy;
    const struct perf_event_attr *asked = (const void *)given[0];
    const int is_pt = number == SYS_perf_event_open && asked->type == PT_TYPE;
    if (is_pt) {
        if ((asked->config & PT_BRANCH_AND_TSC) != PT_BRANCH_AND_TSC)
            abort();
        dummy = *asked;
        dummy.type = PERF_TYPE_SOFTWARE;
        dummy.config = PERF_COUNT_SW_DUMMY;
        given[0] = (long)&dummy;
    }
    const long result =
        REAL(syscall)(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    if (number == SYS_perf_event_open && result >= 0 && result < MAX_DESCRIPTORS) {
        events[result].is_traced = is_pt;
        events[result].cpu = (int)given[2];
        events[result].written = NULL;
    }
    return result;
}

static void *map_aux(int descriptor, size_t size, int protection, int flags, uint64_t offset)
{
    const struct perf_event_mmap_page *page = events[descriptor].page;
    if (protection != PROT_READ || flags != MAP_SHARED || offset != page->aux_offset ||
        offset < page->data_offset + page->data_size || size != page->aux_size ||
        (size & (size - 1))) {
        errno = EINVAL;
        return MAP_FAILED;
    }
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("PT_RINGS"), events[descriptor].cpu);
    const int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, (off_t)size + 8) < 0)
        abort();
    char *ring = REAL(mmap)(NULL, size + 8, PROT_READ, MAP_SHARED, file, 0);
    REAL(close)(file);
    events[descriptor].written = (const uint64_t *)(ring + size);
    return ring;
}

void *mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset)
{
    if (is_traced(descriptor) && offset != 0)
        return map_aux(descriptor, size, protection, flags, (uint64_t)offset);
    void *mapped =
        (void *)REAL(syscall)(SYS_mmap, address, size, protection, flags, descriptor, offset);
    if (is_traced(descriptor))
        events[descriptor].page = mapped;
    return mapped;
}

void *mmap64(void *address, size_t size, int protection, int flags, int descriptor, off64_t offset)
{
    return mmap(address, size, protection, flags, descriptor, offset);
}

int ioctl(int descriptor, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (is_traced(descriptor) && request == PERF_EVENT_IOC_DISABLE && events[descriptor].written)
        events[descriptor].page->aux_head =
            *events[descriptor].written % events[descriptor].page->aux_size;
    return REAL(ioctl)(descriptor, request, argument);
}

int close(int descriptor)
{
    if (is_traced(descriptor))
        events[descriptor].is_traced = 0;
    return (int)REAL(syscall)(SYS_close, descriptor);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
