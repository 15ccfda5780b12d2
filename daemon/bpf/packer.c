#include "daemon/bpf/packer.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#include "daemon/bpf/kernel_word.h"
#include "daemon/bpf/support.h"
#include "daemon/bpf/trace_flags.h"
#include "lib/base/cleanup.h"

#include "daemon/bpf/pack.skel.h"

#define CALIBRATION_SLEEPS 10

struct packer {
    struct pack_bpf *skeleton;
    struct bpf_program *programs[PACK_KINDS];
    struct bpf_link *links[PACK_KINDS];
    uint8_t *rings; /* mapped */
    size_t ring_stride;
    size_t ring_count;
};

void packer_detach(struct packer *packer)
{
    for (size_t kind = 0; packer && kind < PACK_KINDS; kind++)
        bpf_link__destroy(TAKE_POINTER(packer->links[kind]));
}

void packer_free(struct packer *packer)
{
    if (!packer)
        return;
    packer_detach(packer);
    if (packer->rings)
        munmap(packer->rings, packer->ring_stride * packer->ring_count);
    pack_bpf__destroy(packer->skeleton);
    free(packer);
}
DEFINE_CLEANUP(struct packer *, packer_free)

static int configure(struct packer *packer, const struct packer_options *options)
{
    struct pack_bpf *skeleton = packer->skeleton;
    struct bpf_program *const programs[PACK_KINDS] = {
        [PACK_SYS_ENTER] = skeleton->progs.pack_sys_enter,
        [PACK_SYS_EXIT] = skeleton->progs.pack_sys_exit,
        [PACK_SWITCH] = skeleton->progs.pack_switch,
        [PACK_WAKING] = skeleton->progs.pack_waking,
        [PACK_WAKEUP] = skeleton->progs.pack_wakeup,
        [PACK_WAKEUP_NEW] = skeleton->progs.pack_wakeup_new,
        [PACK_MIGRATE] = skeleton->progs.pack_migrate,
    };
    for (size_t kind = 0; kind < PACK_KINDS; kind++) {
        skeleton->rodata->requests[kind] = options->requests[kind];
        packer->programs[kind] = options->requests[kind].period ? programs[kind] : NULL;
        bpf_program__set_autoload(programs[kind], packer->programs[kind] != NULL);
    }
    for (size_t i = 0; i < options->cpu_count; i++) {
        if (options->cpus[i] >= PACK_MAX_CPUS)
            return -ERANGE;
        skeleton->rodata->ring_numbers[options->cpus[i]] = (uint16_t)(i + 1);
    }
    skeleton->rodata->ring_size = options->ring_size;
    skeleton->rodata->pid_namespace = bpf_support_pid_namespace();
    skeleton->rodata->is_of_cgroup = options->is_of_cgroup;
    skeleton->rodata->migration_has_name_last = options->migration_has_name_last;

    /* One more page holds the ring's counts, and the record that runs past its end. */
    packer->ring_stride = options->ring_size + (size_t)getpagesize();
    packer->ring_count = options->cpu_count;
    struct bpf_map *rings = skeleton->maps.pack_rings;
    const int result = bpf_map__set_value_size(rings, (uint32_t)packer->ring_stride);
    return result < 0 ? result : bpf_map__set_max_entries(rings, (uint32_t)packer->ring_count);
}

static int map_rings(struct packer *packer)
{
    void *rings = mmap(NULL, packer->ring_stride * packer->ring_count, PROT_READ | PROT_WRITE,
                       MAP_SHARED, bpf_map__fd(packer->skeleton->maps.pack_rings), 0);
    if (rings == MAP_FAILED)
        return -errno;
    packer->rings = rings;
    return madvise(rings, packer->ring_stride * packer->ring_count, MADV_DONTFORK) < 0 ? -errno : 0;
}

static int run_once(const struct bpf_program *program, uint64_t argument)
{
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &argument, .ctx_size_in = sizeof argument);
    return bpf_prog_test_run_opts(bpf_program__fd(program), &run);
}

static int calibrate(const struct pack_bpf *skeleton)
{
    const int result = run_once(skeleton->progs.pack_find_self, 0);
    struct bpf_link *link = result < 0 ? NULL : bpf_program__attach(skeleton->progs.pack_calibrate);
    if (!link)
        return result < 0 ? result : -errno;
    const volatile uint32_t *pins = &skeleton->data->added_pins;
    for (int sleeps = 0; *pins == PACK_NOT_CALIBRATED && sleeps < CALIBRATION_SLEEPS; sleeps++)
        usleep(100 << sleeps);
    bpf_link__destroy(link);
    return *pins == PACK_NOT_CALIBRATED ? -ETIME : 0;
}

int packer_new(const struct packer_options *options, struct packer **packer, struct error *error)
{
    struct trace_flag_layout layout;
    int result;
    if ((result = bpf_support_check(error)) < 0 ||
        (result = trace_flags_find_layout(&layout, error)) < 0)
        return result;
    CLEANUP(packer_free_pointer) struct packer *made = calloc(1, sizeof *made);
    if (!made || !(made->skeleton = pack_bpf__open()))
        return error_set_errno(error, -errno, "the programs that pack cannot be read");
    made->skeleton->rodata->flag_layout = layout;
    made->skeleton->rodata->can_cast =
        layout.cast_id != 0 && kernel_word_link(made->skeleton->obj, layout.cast_id) == 0;

    if ((result = configure(made, options)) < 0 || (result = pack_bpf__load(made->skeleton)) < 0)
        return error_set_errno(error, result, "the kernel refused the programs that pack");
    if ((result = map_rings(made)) < 0)
        return error_set_errno(error, result, "the packed rings cannot be mapped");
    for (size_t kind = 0; kind < PACK_KINDS; kind++)
        if (made->programs[kind] &&
            !(made->links[kind] = bpf_program__attach(made->programs[kind])))
            return error_set_errno(error, -errno, "the programs that pack cannot be attached");
    if ((result = calibrate(made->skeleton)) < 0)
        return error_set_errno(error, result, "the programs that pack cannot be run");
    *packer = TAKE_POINTER(made);
    return 0;
}

struct pack_ring *packer_ring(const struct packer *packer, int cpu)
{
    const size_t number = cpu < PACK_MAX_CPUS ? packer->skeleton->rodata->ring_numbers[cpu] : 0;
    return number ? (void *)(packer->rings + (number - 1) * packer->ring_stride) : NULL;
}

int packer_connect(struct packer *packer, int cpu, int perf_ring, int waker)
{
    struct pack_bpf *skeleton = packer->skeleton;
    const int result = run_once(skeleton->progs.pack_find_ring, (uint64_t)perf_ring);
    if (result < 0 || skeleton->bss->found_head_address == 0)
        return result < 0 ? result : -EFAULT;
    packer_ring(packer, cpu)->perf_head_address = skeleton->bss->found_head_address;
    return bpf_map_update_elem(bpf_map__fd(skeleton->maps.pack_wakers), &cpu, &waker, BPF_ANY);
}

void packer_set_cgroup(struct packer *packer, uint64_t id)
{
    __atomic_store_n(&packer->skeleton->bss->scope_cgroup, id, __ATOMIC_RELAXED);
}

int packer_count_missed(const struct packer *packer, enum pack_kind kind, uint64_t *missed)
{
    struct bpf_prog_info facts = {0};
    uint32_t size = sizeof facts;
    const int result =
        bpf_obj_get_info_by_fd(bpf_program__fd(packer->programs[kind]), &facts, &size);
    if (result == 0)
        *missed = facts.recursion_misses;
    return result;
}
