#include "daemon/bpf/process_watch.h"

#include <bpf/bpf.h>

#include "daemon/bpf/process_events.skel.h"
#include "daemon/bpf/support.h"
#include "lib/base/array.h"
#include "lib/base/cleanup.h"

#define PROGRAMS_OF_KIND 2

struct process_watch {
    struct process_events_bpf *kernel;
    bool has[HIT_KINDS];
    uint64_t shed[HIT_KINDS]; /* as far as these were taken */
    uint64_t missed[HIT_KINDS];
};

DEFINE_CLEANUP(struct process_watch *, process_watch_free)

struct programs {
    struct bpf_program *items[PROGRAMS_OF_KIND]; /* the second may be NULL */
    struct bpf_link **links[PROGRAMS_OF_KIND];
};

static struct programs programs_of(struct process_events_bpf *kernel, enum hit_kind kind)
{
    const struct programs all[HIT_KINDS] = {
        [HIT_OOM_KILL] = {{kernel->progs.on_oom_kill, kernel->progs.before_oom_kill},
                          {&kernel->links.on_oom_kill, &kernel->links.before_oom_kill}},
        [HIT_SIGNAL] = {{kernel->progs.on_signal_sent, kernel->progs.on_signal_delivered},
                        {&kernel->links.on_signal_sent, &kernel->links.on_signal_delivered}},
        [HIT_EXEC] = {{kernel->progs.on_exec}, {&kernel->links.on_exec}},
        [HIT_MOVE] = {{kernel->progs.on_move}, {&kernel->links.on_move}},
    };
    return all[kind];
}

/* The skeleton frees the links. */
static bool attach(struct process_events_bpf *kernel, enum hit_kind kind)
{
    const struct programs programs = programs_of(kernel, kind);
    for (size_t i = 0; i < PROGRAMS_OF_KIND && programs.items[i]; i++)
        if (!(*programs.links[i] = bpf_program__attach(programs.items[i])))
            return false;
    return true;
}

int process_watch_new(struct process_watch_scope scope, struct process_watch **watch,
                      struct error *error)
{
    int result = bpf_support_check(error);
    if (result < 0)
        return result;
    const uint32_t pid_namespace = bpf_support_pid_namespace();
    if (scope.pid && pid_namespace)
        return error_set(error, -ENOTSUP, "a process cannot be followed inside a PID namespace");
    CLEANUP(process_watch_free_pointer) struct process_watch *made = calloc(1, sizeof *made);
    if (!made || !(made->kernel = process_events_bpf__open()))
        return error_no_memory(error);
    struct process_events_bpf *kernel = made->kernel;
    kernel->rodata->pid_namespace = pid_namespace;
    kernel->rodata->scope_pid = scope.pid;
    kernel->rodata->has_cgroup_scope = scope.is_cgroup;
    const int cpus = libbpf_num_possible_cpus();
    result = cpus < 0 ? cpus
                      : bpf_map__set_max_entries(kernel->maps.outputs, (uint32_t)cpus * HIT_KINDS);
    if (result == 0)
        result = process_events_bpf__load(kernel);
    if (result < 0)
        return error_set_errno(error, result, "the kernel refuses their BPF programs");
    for (enum hit_kind kind = 0; kind < HIT_KINDS; kind++)
        made->has[kind] = attach(kernel, kind);
    *watch = TAKE_POINTER(made);
    return 0;
}

void process_watch_free(struct process_watch *watch)
{
    if (!watch)
        return;
    process_events_bpf__destroy(watch->kernel);
    free(watch);
}

bool process_watch_has(const struct process_watch *watch, enum hit_kind kind)
{
    return watch->has[kind];
}

void process_watch_set_cgroup(struct process_watch *watch, uint64_t id)
{
    __atomic_store_n(&watch->kernel->bss->scope_cgroup, id, __ATOMIC_RELAXED);
}

int process_watch_set_output(struct process_watch *watch, int cpu, enum hit_kind kind,
                             int descriptor)
{
    const uint32_t key = (uint32_t)cpu * HIT_KINDS + kind;
    return bpf_map_update_elem(bpf_map__fd(watch->kernel->maps.outputs), &key, &descriptor,
                               BPF_ANY);
}

struct shed_hits process_watch_take_shed(struct process_watch *watch, enum hit_kind kind)
{
    struct shed_hits *shared = &watch->kernel->bss->shed[kind];
    const uint64_t total = __atomic_load_n(&shared->count, __ATOMIC_ACQUIRE);
    const struct shed_hits taken = {total - watch->shed[kind],
                                    __atomic_exchange_n(&shared->first, 0, __ATOMIC_RELAXED),
                                    __atomic_load_n(&shared->last, __ATOMIC_RELAXED)};
    watch->shed[kind] = total;
    return taken;
}

uint64_t process_watch_take_missed(struct process_watch *watch, enum hit_kind kind)
{
    const struct programs programs = programs_of(watch->kernel, kind);
    uint64_t total = 0;
    for (size_t i = 0; i < PROGRAMS_OF_KIND && programs.items[i]; i++) {
        struct bpf_prog_info info = {0};
        uint32_t size = sizeof info;
        if (bpf_obj_get_info_by_fd(bpf_program__fd(programs.items[i]), &info, &size) < 0)
            return 0;
        total += info.recursion_misses;
    }
    const uint64_t missed = total - watch->missed[kind];
    watch->missed[kind] = total;
    return missed;
}
