/* Reads a word of the kernel's memory, at an address whose type the verifier does not know. */
#pragma once

#include "daemon/bpf/kernel.bpf.h"
#include "daemon/bpf/kernel_word.h"

/* Any of the kernel's types would do that begins with a number of 64 bits. */
struct timespec64 {
    __s64 tv_sec;
} KERNEL_TYPE;

static void *(*const cast)(const void *address, __u32 type) = (void *)KERNEL_WORD_CAST;

/* The loader sets it, if it has made the calls of `cast` real. */
const volatile bool can_cast;

/* 0 if it cannot be read. */
static __always_inline __u64 kernel_word(const void *address)
{
    if (can_cast) {
        const struct timespec64 *typed =
            cast(address, (__u32)bpf_core_type_id_kernel(struct timespec64));
        return (__u64)typed->tv_sec;
    }
    __u64 word;
    bpf_probe_read_kernel(&word, sizeof word, address);
    return word;
}
