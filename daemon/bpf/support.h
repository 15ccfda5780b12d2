/*
 * What all of our BPF programs need from the host. A build without BPF has without_bpf.c in place
 * of this folder's loaders, so callers need no conditions of their own.
 */
#pragma once

#include <stdint.h>

#include "lib/base/error.h"

/*
 * Fails if no program could be loaded here, with a reason that reads well after "because". Call it
 * before using libbpf, whose own messages it hides unless PERFTAPE_BPF_LOG is set.
 */
int bpf_support_check(struct error *error);

/* For task_ids_in: the inode number of the daemon's PID namespace, or 0 for the initial one. */
uint32_t bpf_support_pid_namespace(void);
