/* Stands in for this folder's loaders after `./configure --without-bpf`. */
#include <errno.h>

#include "daemon/bpf/packer.h"
#include "daemon/bpf/process_watch.h"
#include "daemon/bpf/python.h"
#include "daemon/bpf/support.h"
#include "daemon/bpf/waits.h"

int bpf_support_check(struct error *error)
{
    return error_set(error, -ENOTSUP, "this perftaped was built without BPF");
}

int process_watch_new(struct process_watch_scope scope, struct process_watch **watch,
                      struct error *error)
{
    (void)scope, (void)watch;
    return bpf_support_check(error);
}

void process_watch_free(struct process_watch *watch)
{
    (void)watch;
}

bool process_watch_has(const struct process_watch *watch, enum hit_kind kind)
{
    (void)watch, (void)kind;
    return false;
}

void process_watch_set_cgroup(struct process_watch *watch, uint64_t id)
{
    (void)watch, (void)id;
}

int process_watch_set_output(struct process_watch *watch, int cpu, enum hit_kind kind,
                             int descriptor)
{
    (void)watch, (void)cpu, (void)kind, (void)descriptor;
    return -ENOTSUP;
}

struct shed_hits process_watch_take_shed(struct process_watch *watch, enum hit_kind kind)
{
    (void)watch, (void)kind;
    return (struct shed_hits){0};
}

uint64_t process_watch_take_missed(struct process_watch *watch, enum hit_kind kind)
{
    (void)watch, (void)kind;
    return 0;
}

int python_walker_new(uint64_t clock_tag, struct python_walker **walker, struct error *error)
{
    (void)clock_tag, (void)walker;
    return bpf_support_check(error);
}

void python_walker_free(struct python_walker *walker)
{
    (void)walker;
}

int python_walker_set_output(const struct python_walker *walker, int cpu, int descriptor)
{
    (void)walker, (void)cpu, (void)descriptor;
    return -ENOTSUP;
}

int python_walker_add(struct python_walker *walker, const struct python_family *family,
                      const struct python_interpreter *interpreter)
{
    (void)walker, (void)family, (void)interpreter;
    return -ENOTSUP;
}

size_t python_walker_prune(const struct python_walker *walker,
                           bool (*is_alive)(void *context, const struct python_family *family),
                           void *context)
{
    (void)walker, (void)is_alive, (void)context;
    return 0;
}

int packer_new(const struct packer_options *options, struct packer **packer, struct error *error)
{
    (void)options, (void)packer;
    return bpf_support_check(error);
}

void packer_detach(struct packer *packer)
{
    (void)packer;
}

void packer_free(struct packer *packer)
{
    (void)packer;
}

struct pack_ring *packer_ring(const struct packer *packer, int cpu)
{
    (void)packer, (void)cpu;
    return NULL;
}

int packer_connect(struct packer *packer, int cpu, int perf_ring, int waker)
{
    (void)packer, (void)cpu, (void)perf_ring, (void)waker;
    return -ENOTSUP;
}

void packer_set_cgroup(struct packer *packer, uint64_t id)
{
    (void)packer, (void)id;
}

int packer_count_missed(const struct packer *packer, enum pack_kind kind, uint64_t *missed)
{
    (void)packer, (void)kind;
    *missed = 0;
    return 0;
}

int waits_programs_load(const struct waits_settings *settings, struct waits_programs **programs,
                        struct error *error)
{
    (void)settings, (void)programs;
    return bpf_support_check(error);
}

void waits_programs_free(struct waits_programs *programs)
{
    (void)programs;
}

void waits_programs_set_cgroup(struct waits_programs *programs, uint64_t id)
{
    (void)programs, (void)id;
}

int waits_programs_set_output(struct waits_programs *programs, int cpu, enum wait_copy copy,
                              int descriptor)
{
    (void)programs, (void)cpu, (void)copy, (void)descriptor;
    return -ENOTSUP;
}

void waits_programs_note_drained(struct waits_programs *programs, int cpu, uint32_t written)
{
    (void)programs, (void)cpu, (void)written;
}

struct waits_losses waits_programs_losses(const struct waits_programs *programs)
{
    (void)programs;
    return (struct waits_losses){0};
}

int waits_programs_scan(struct waits_programs *programs, uint32_t segment, bool is_at_cut)
{
    (void)programs, (void)segment, (void)is_at_cut;
    return -ENOTSUP;
}
