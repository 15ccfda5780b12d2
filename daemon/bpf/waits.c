#include "daemon/bpf/waits.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <stdio.h>

#include "daemon/bpf/python.h"
#include "daemon/bpf/support.h"
#include "daemon/bpf/waits.skel.h"
#include "lib/base/array.h"
#include "lib/base/cleanup.h"

#define TRACEPOINT_SECTION "tp_btf/"

struct waits_programs {
    struct waits_bpf *skeleton;
    uint32_t budget;
};

/* What runs in a task that has just been switched in, from the cheapest on. */
enum output_hook {
    HOOK_TRACEPOINT, /* from Linux 6.16 */
    HOOK_FENTRY,     /* on arm64, from 6.4 */
    HOOK_KPROBE,
};

DEFINE_CLEANUP(struct waits_bpf *, waits_bpf__destroy)
DEFINE_CLEANUP(struct btf *, btf__free)
DEFINE_CLEANUP(struct waits_programs *, waits_programs_free)

static bool has_tracepoint(const struct btf *kernel, const char *name)
{
    char type[64];
    snprintf(type, sizeof type, "btf_trace_%s", name);
    return btf__find_by_name_kind(kernel, type, BTF_KIND_TYPEDEF) > 0;
}

static void choose_programs(struct waits_bpf *skeleton, const struct btf *kernel,
                            enum output_hook hook)
{
    struct bpf_program *const optional[] = {
        skeleton->progs.on_irq_work_entry, skeleton->progs.on_irq_work_exit,
        skeleton->progs.on_block_rq_complete, skeleton->progs.on_sched_exit_tp};
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        bpf_program__set_autoload(optional[i],
                                  has_tracepoint(kernel, bpf_program__section_name(optional[i]) +
                                                             strlen(TRACEPOINT_SECTION)));
    bpf_program__set_autoload(skeleton->progs.by_fentry, hook == HOOK_FENTRY);
    bpf_program__set_autoload(skeleton->progs.by_kprobe, hook == HOOK_KPROBE);
}

static int load_with(const struct waits_settings *settings, const struct btf *kernel,
                     enum output_hook hook, struct waits_bpf **result)
{
    CLEANUP(waits_bpf__destroy_pointer) struct waits_bpf *skeleton = waits_bpf__open();
    const int cpus = skeleton ? libbpf_num_possible_cpus() : -errno;
    if (cpus <= 0)
        return cpus < 0 ? cpus : -EINVAL;
    skeleton->rodata->min_wait = settings->min_wait;
    skeleton->rodata->budget = settings->budget;
    skeleton->rodata->pid_namespace = bpf_support_pid_namespace();
    skeleton->rodata->scope_pid = settings->scope_pid;
    skeleton->rodata->scope_is_command = settings->scope_is_command;
    skeleton->rodata->scope_is_cgroup = settings->scope_is_cgroup;
    skeleton->rodata->wants_stacks = settings->wants_stacks;
    skeleton->rodata->whole_copy_size = settings->stack_size;
    skeleton->rodata->ring_eighth = (uint32_t)(settings->ring_size / 8);
    skeleton->rodata->python_is_on = python_walker_share(settings->python, skeleton->obj);
    choose_programs(skeleton, kernel, hook);
    int failure;
    if ((failure = bpf_map__set_max_entries(skeleton->maps.outputs, (uint32_t)cpus * WAIT_COPIES)) <
            0 ||
        (failure = waits_bpf__load(skeleton)) < 0 || (failure = waits_bpf__attach(skeleton)) < 0)
        return failure;
    *result = TAKE_POINTER(skeleton);
    return 0;
}

static int follow_older_threads(struct waits_programs *programs)
{
    programs->skeleton->bss->scan_only_follows = true;
    CLEANUP(close_descriptor) int scan = waits_programs_scan(programs, 0, false);
    if (scan < 0)
        return scan;
    char nothing;
    ssize_t result;
    while ((result = read(scan, &nothing, 1)) < 0 && (errno == EAGAIN || errno == EINTR))
        continue;
    programs->skeleton->bss->scan_only_follows = false;
    return result < 0 ? -errno : 0;
}

int waits_programs_load(const struct waits_settings *settings, struct waits_programs **programs,
                        struct error *error)
{
    int result = bpf_support_check(error);
    if (result < 0)
        return result;
    CLEANUP(btf__free_pointer) struct btf *kernel = btf__load_vmlinux_btf();
    if (!kernel)
        return error_set_errno(error, -errno, "the kernel's BTF cannot be read");
    CLEANUP(waits_programs_free_pointer) struct waits_programs *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->budget = settings->budget;

    const bool is_recent = has_tracepoint(kernel, "sched_exit_tp");
    result =
        load_with(settings, kernel, is_recent ? HOOK_TRACEPOINT : HOOK_FENTRY, &made->skeleton);
    if (result < 0 && !is_recent)
        result = load_with(settings, kernel, HOOK_KPROBE, &made->skeleton);
    if (result == 0)
        result = follow_older_threads(made);
    if (result < 0)
        return error_set_errno(error, result,
                               "the kernel refused its BPF programs, which need Linux 6.1");
    *programs = TAKE_POINTER(made);
    return 0;
}

void waits_programs_free(struct waits_programs *programs)
{
    if (programs)
        waits_bpf__destroy(programs->skeleton);
    free(programs);
}

void waits_programs_set_cgroup(struct waits_programs *programs, uint64_t id)
{
    programs->skeleton->bss->scope_cgroup = id;
}

int waits_programs_set_output(struct waits_programs *programs, int cpu, enum wait_copy copy,
                              int descriptor)
{
    const int map = bpf_map__fd(programs->skeleton->maps.outputs);
    const uint32_t key = (uint32_t)cpu * WAIT_COPIES + copy;
    return descriptor < 0 ? bpf_map_delete_elem(map, &key)
                          : bpf_map_update_elem(map, &key, &descriptor, BPF_ANY);
}

void waits_programs_note_drained(struct waits_programs *programs, int cpu, uint32_t written)
{
    struct waits_bpf__bss *shared = programs->skeleton->bss;
    __atomic_store_n(&shared->backlogs[(size_t)cpu % COUNT_OF(shared->backlogs)].drained, written,
                     __ATOMIC_RELAXED);
}

struct waits_losses waits_programs_losses(const struct waits_programs *programs)
{
    return (struct waits_losses){programs->skeleton->bss->missed,
                                 programs->skeleton->bss->unfollowed};
}

int waits_programs_scan(struct waits_programs *programs, uint32_t segment, bool is_at_cut)
{
    struct waits_bpf *skeleton = programs->skeleton;
    skeleton->bss->scan_segment = segment;
    skeleton->bss->scan_is_at_cut = is_at_cut;
    skeleton->bss->scan_allowance = programs->budget;
    return bpf_iter_create(bpf_link__fd(skeleton->links.scan));
}
