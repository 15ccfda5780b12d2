/*
 * From Linux 6.2, bpf_rdonly_cast lets a program read a word with a plain load, where a helper
 * makes three calls. The programs of kernel_word.bpf.h call it by a made-up number, which the
 * loader replaces. They cannot use its name: on an older kernel libbpf would look for that in the
 * modules, and fail without CAP_SYS_ADMIN.
 */
#pragma once

#define KERNEL_WORD_CAST 0x7ca57

#ifndef __bpf__
#include <stdint.h>

struct bpf_object;

/* Call it before loading. `cast_id` is that function's, in the kernel's BTF. */
int kernel_word_link(struct bpf_object *object, uint32_t cast_id);
#endif
