/* Stands in for this folder's loaders after `./configure --without-bpf`. */
#include <errno.h>

#include "daemon/bpf/support.h"

int bpf_support_check(struct error *error)
{
    return error_set(error, -ENOTSUP, "this perftaped was built without BPF");
}
