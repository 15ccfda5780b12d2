/*
 * A packer is the programs of pack.bpf.c, loaded and attached for one run of a recorder, with their
 * rings. They pack nothing until a ring's modes say so. Only descriptors hold them in the kernel,
 * so they go with the daemon however it ends. The main thread owns it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/bpf/pack_ring.h"
#include "lib/base/error.h"

struct packer;

struct packer_options {
    struct pack_request requests[PACK_KINDS];
    bool migration_has_name_last; /* as from Linux 6.16 */
    bool is_of_cgroup;
    const int *cpus; /* that get a ring */
    size_t cpu_count;
    uint64_t ring_size; /* a power of two, at least a page */
};

/* Fails with a reason that reads well after "because". */
int packer_new(const struct packer_options *options, struct packer **packer, struct error *error);
/* Takes the programs off their tracepoints. The rings last until it is freed. Both take NULL. */
void packer_detach(struct packer *packer);
void packer_free(struct packer *packer);

/* NULL for a CPU that has none. */
struct pack_ring *packer_ring(const struct packer *packer, int cpu);

/*
 * Makes the CPU's records give their place in the perf ring that `perf_ring` has mapped. `waker` is
 * a BPF output event, to which a record goes whenever the lane should look.
 */
int packer_connect(struct packer *packer, int cpu, int perf_ring, int waker);

/* With `is_of_cgroup`: the id of the cgroup whose tasks' hits are packed, or 0 for none. */
void packer_set_cgroup(struct packer *packer, uint64_t id);

/*
 * The hits, on any CPU, for which the kernel did not run the program because it was already running
 * there. Any thread may call it.
 */
int packer_count_missed(const struct packer *packer, enum pack_kind kind, uint64_t *missed);
