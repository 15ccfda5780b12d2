#include "daemon/bpf/trace_flags.h"

#include <bpf/btf.h>
#include <errno.h>
#include <linux/version.h>
#include <pthread.h>
#include <sys/utsname.h>

#include "lib/base/cleanup.h"
#include "lib/base/lock.h"

DEFINE_CLEANUP(struct btf *, btf__free)

#ifdef __x86_64__
#define IS_X86 true
#else
#define IS_X86 false
#endif

static unsigned long kernel_version(void)
{
    struct utsname system;
    char *rest;
    uname(&system);
    const unsigned long major = strtoul(system.release, &rest, 10);
    return KERNEL_VERSION(major, strtoul(rest + (*rest == '.'), NULL, 10), 0);
}

/* These are macros in the kernel, of which BTF says nothing. */
static void set_thread_flags(struct trace_flag_layout *layout, unsigned long version)
{
    const unsigned bit = !IS_X86 ? 1 : version < KERNEL_VERSION(6, 18, 0) ? 3 : 4;
    const bool has_lazy = version >= (IS_X86 ? KERNEL_VERSION(6, 13, 0) : KERNEL_VERSION(6, 16, 0));
    layout->need_resched = 1U << bit;
    layout->need_resched_lazy = has_lazy ? 2U << bit : 0;
}

static const struct btf_var_secinfo *find_cpu_variable(const struct btf *types, const char *name)
{
    const int id = btf__find_by_name_kind(types, ".data..percpu", BTF_KIND_DATASEC);
    const struct btf_type *section = id < 0 ? NULL : btf__type_by_id(types, (__u32)id);
    for (unsigned i = 0; section && i < btf_vlen(section); i++) {
        const struct btf_var_secinfo *variable = btf_var_secinfos(section) + i;
        const __u32 own_name = btf__type_by_id(types, variable->type)->name_off;
        if (strcmp(btf__name_by_offset(types, own_name), name) == 0)
            return variable;
    }
    return NULL;
}

/* Negative if the variable's struct has no such member. */
static long find_member(const struct btf *types, const struct btf_type *type, const char *name)
{
    for (unsigned i = 0; btf_is_composite(type) && i < btf_vlen(type); i++) {
        const struct btf_member *member = btf_members(type) + i;
        const char *own_name = btf__name_by_offset(types, member->name_off);
        const long inner = *own_name
                               ? (strcmp(own_name, name) == 0 ? 0 : -1)
                               : find_member(types, btf__type_by_id(types, member->type), name);
        if (inner >= 0)
            return btf_member_bit_offset(type, i) / 8 + inner;
    }
    return -1;
}

/*
 * A program can name a variable only if kallsyms lists data, which many kernels' does not. But each
 * CPU's variables lie together, and a task leads to one of them, its CPU's run queue.
 */
static bool find_count(const struct btf *types, struct trace_flag_layout *layout)
{
    const struct btf_var_secinfo *queue = find_cpu_variable(types, "runqueues");
    const struct btf_var_secinfo *count = find_cpu_variable(types, "__preempt_count");
    long within = 0;
    layout->count_size = count ? count->size : sizeof(__u32);
    if (!count && (count = find_cpu_variable(types, "pcpu_hot"))) { /* Linux 6.2 to 6.14 */
        const __u32 holder = btf__type_by_id(types, count->type)->type;
        within = find_member(types, btf__type_by_id(types, holder), "preempt_count");
    }
    if (!queue || !count || within < 0)
        return false;
    layout->count_from_queue = (__s64)count->offset + within - queue->offset;
    return true;
}

static int read_layout(struct trace_flag_layout *layout, struct error *error)
{
    CLEANUP(btf__free_pointer) struct btf *types = btf__load_vmlinux_btf();
    if (!types)
        return error_set_errno(error, -errno, "the kernel's BTF cannot be read");
    if (IS_X86 && !find_count(types, layout))
        return error_set(error, -ENOTSUP, "the kernel's BTF lacks the CPUs' preempt counts");
    set_thread_flags(layout, kernel_version());
    const int cast_id = btf__find_by_name_kind(types, "bpf_rdonly_cast", BTF_KIND_FUNC);
    layout->cast_id = cast_id > 0 ? (__u32)cast_id : 0;
    /* Kernels that count how often interrupts were disabled use bits 16 to 23 for that. */
    layout->hardirq_shift = find_cpu_variable(types, "local_interrupt_disable_state") ? 24 : 16;
    return 0;
}

int trace_flags_find_layout(struct trace_flag_layout *layout, struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct trace_flag_layout known;
    LOCK_SCOPE(&lock);
    const int result = known.hardirq_shift ? 0 : read_layout(&known, error);
    if (result == 0)
        *layout = known;
    return result;
}
