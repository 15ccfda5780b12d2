#include "daemon/calls/pt_host.h"

#include <errno.h>
#include <stdio.h>

#include "lib/base/io.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#define PMU "/sys/bus/event_source/devices/intel_pt/"

/* The event's `config` has the layout of the register IA32_RTIT_CTL. */
#define PT_PASS_THROUGH (UINT64_C(1) << 0)
#define PT_MTC (UINT64_C(1) << 9)
#define PT_TSC (UINT64_C(1) << 10)
#define PT_BRANCH (UINT64_C(1) << 13)
#define PT_MTC_PERIOD_SHIFT 14
#define PT_PERIOD_MASK UINT64_C(0xf)

/* A time packet for every 8 ticks of the crystal, which is about 0.3 microseconds. */
#define PREFERRED_MTC_PERIOD 3

/* A number in one of the PMU's files, maybe after a separator; 0 if there is none. */
static unsigned read_number(const char *path, char after, int base)
{
    char line[64];
    if (io_read_line(path, line, sizeof line) < 0)
        return 0;
    const char *const separator = after ? strchr(line, after) : NULL;
    return (unsigned)strtoul(separator ? separator + 1 : line, NULL, base);
}

uint64_t pt_host_complete_config(uint64_t config)
{
    /* The kernel takes `branch` only with `pt`. The sync period stays at its shortest, 2 KiB. */
    config |= PT_PASS_THROUGH | PT_BRANCH | PT_TSC;
    const unsigned periods = read_number(PMU "caps/mtc_periods", 0, 16);
    if (!read_number(PMU "caps/mtc", 0, 16) || !periods)
        return config;
    if (config >> PT_MTC_PERIOD_SHIFT & PT_PERIOD_MASK)
        return config | PT_MTC;
    const unsigned slow_enough = periods >> PREFERRED_MTC_PERIOD << PREFERRED_MTC_PERIOD;
    const uint64_t period = (uint64_t)__builtin_ctz(slow_enough ? slow_enough : periods);
    return config | PT_MTC | period << PT_MTC_PERIOD_SHIFT;
}

/* As perf spells it. The decoder works around errata by model. */
static int describe_processor(__attribute__((unused)) struct stream *stream)
{
#if defined(__x86_64__)
    unsigned signature;
    unsigned unused[3];
    __cpuid(1, signature, unused[0], unused[1], unused[2]);
    const unsigned family = signature >> 8 & 0xf;
    char text[64];
    snprintf(text, sizeof text, "GenuineIntel,%u,%u,%u",
             family == 0xf ? family + (signature >> 20 & 0xff) : family,
             (signature >> 12 & 0xf0) | (signature >> 4 & 0xf), signature & 0xf);
    return stream_set_attribute(stream, "trace.cpuid", text);
#else
    return 0;
#endif
}

int pt_host_describe(struct stream *stream, uint64_t config)
{
    const struct {
        const char *key;
        unsigned value;
    } numbers[] = {
        {"trace.snapshot", 1},
        {"trace.mtc-period", (unsigned)(config >> PT_MTC_PERIOD_SHIFT & PT_PERIOD_MASK)},
        {"trace.tsc-ctc-numerator", read_number(PMU "tsc_art_ratio", 0, 10)},
        {"trace.tsc-ctc-denominator", read_number(PMU "tsc_art_ratio", ':', 10)},
        {"trace.nominal-ratio", read_number(PMU "max_nonturbo_ratio", 0, 10)},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char text[16];
        snprintf(text, sizeof text, "%u", numbers[i].value);
        if (stream_set_attribute(stream, numbers[i].key, text) < 0)
            return -ENOMEM;
    }
    const int result = stream_set_attribute(stream, "trace.format", "intel_pt");
    return result < 0 ? result : describe_processor(stream);
}

uint64_t pt_host_ticks(void)
{
#if defined(__x86_64__)
    __builtin_ia32_lfence();
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}
