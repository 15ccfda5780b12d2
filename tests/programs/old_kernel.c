/* Preloaded, it makes perf_event_open refuse what Linux 5.10 does not know. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

long syscall(long number, ...)
{
    long arguments[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        arguments[i] = va_arg(list, long);
    va_end(list);

    const struct perf_event_attr *asked = (const void *)arguments[0];
    if (number == SYS_perf_event_open &&
        (asked->build_id || (asked->read_format & PERF_FORMAT_LOST) ||
         (asked->inherit && (asked->sample_type & PERF_SAMPLE_READ)))) {
        errno = EINVAL;
        return -1;
    }
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                arguments[5]);
}
