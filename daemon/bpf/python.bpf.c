/*
 * Gives the samples of a clock their Python frames. A program on the sampling event itself would be
 * simpler, but the kernel skips it, and drops its sample without a trace, while another tool's
 * program or any call on a BPF map is under way on that CPU. So this runs when the clock's timer
 * expires, in the same interrupt as the sample and just before it, and cannot affect the sample.
 */
#include "daemon/bpf/python.bpf.h"

struct hrtimer___python {
    void *function;
} KERNEL_TYPE;

struct hw_perf_event___python {
    struct hrtimer___python hrtimer;
} KERNEL_TYPE;

struct perf_event_attr___python {
    __u64 config2;
} KERNEL_TYPE;

struct perf_event___python {
    struct perf_event_attr___python attr;
    struct hw_perf_event___python hw;
} KERNEL_TYPE;

/* The recorder's clocks have it in config2, which they do not use; plus 1 if they skip samples. */
const volatile __u64 clock_tag;

SEC("tp_btf/hrtimer_expire_entry")
int python_at_timer(const __u64 *arguments)
{
    const struct perf_event___python *event =
        (const void *)(arguments[0] -
                       bpf_core_field_offset(struct perf_event___python, hw.hrtimer));
    const __u64 tag = BPF_CORE_READ(event, attr.config2);
    if (tag - clock_tag <= 1)
        python_output((void *)arguments, tag == clock_tag);
    return 0;
}
