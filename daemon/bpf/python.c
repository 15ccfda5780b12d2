#include "daemon/bpf/python.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/utsname.h>

#include "daemon/bpf/python.skel.h"
#include "daemon/bpf/support.h"
#include "daemon/bpf/user_reads.h"
#include "lib/base/cleanup.h"

#define MAP_PREFIX "python_"

struct python_walker {
    struct python_bpf *programs;
    bool awaits_attach;
};

void python_walker_free(struct python_walker *walker)
{
    if (walker)
        python_bpf__destroy(walker->programs);
    free(walker);
}

DEFINE_CLEANUP(struct python_walker *, python_walker_free)

/* The others hold what one walk needs, and a timer may interrupt the walk of another program. */
static bool is_shared(const struct bpf_map *map)
{
    return strcmp(bpf_map__name(map), "python_families") == 0 ||
           strcmp(bpf_map__name(map), "python_outputs") == 0;
}

/* libbpf calls an object's own data NAME.rodata and the like. */
static bool is_of_walker(const struct bpf_map *map)
{
    return !bpf_map__is_internal(map) &&
           strncmp(bpf_map__name(map), MAP_PREFIX, strlen(MAP_PREFIX)) == 0;
}

int python_walker_new(uint64_t clock_tag, struct python_walker **walker, struct error *error)
{
    struct utsname kernel;
    if (uname(&kernel) < 0)
        return error_set_errno(error, -errno, "the kernel's version is unknown");
    int result = user_reads_check(kernel.release, kernel.version, error);
    if (result < 0 || (result = bpf_support_check(error)) < 0)
        return result;

    CLEANUP(python_walker_free_pointer) struct python_walker *made = calloc(1, sizeof *made);
    if (!made || !(made->programs = python_bpf__open()))
        return error_no_memory(error);
    struct python_bpf *programs = made->programs;
    made->awaits_attach = clock_tag != 0;
    programs->rodata->python_is_on = true;
    programs->rodata->clock_tag = clock_tag;
    bpf_program__set_autoload(programs->progs.python_at_timer, clock_tag != 0);
    struct bpf_map *map;
    bpf_object__for_each_map(map, programs->obj) if (clock_tag == 0 && is_of_walker(map) &&
                                                     !is_shared(map))
        bpf_map__set_autocreate(map, false);
    if ((result = python_bpf__load(programs)) < 0)
        return error_set_errno(error, result, "the kernel refused the program that reads them");
    *walker = TAKE_POINTER(made);
    return 0;
}

bool python_walker_share(const struct python_walker *walker, struct bpf_object *object)
{
    bool is_on = walker != NULL;
    struct bpf_map *map;
    bpf_object__for_each_map(map, object) if (is_on && is_shared(map)) is_on =
        bpf_map__reuse_fd(
            map, bpf_object__find_map_fd_by_name(walker->programs->obj, bpf_map__name(map))) == 0;
    bpf_object__for_each_map(map, object) if (!is_on && is_of_walker(map))
        bpf_map__set_autocreate(map, false);
    return is_on;
}

int python_walker_set_output(const struct python_walker *walker, int cpu, int descriptor)
{
    const int outputs = bpf_map__fd(walker->programs->maps.python_outputs);
    return descriptor < 0 ? bpf_map_delete_elem(outputs, &cpu)
                          : bpf_map_update_elem(outputs, &cpu, &descriptor, BPF_ANY);
}

int python_walker_add(struct python_walker *walker, const struct python_family *family,
                      const struct python_interpreter *interpreter)
{
    const int result = walker->awaits_attach ? python_bpf__attach(walker->programs) : 0;
    if (result < 0)
        return result;
    walker->awaits_attach = false;
    return bpf_map_update_elem(bpf_map__fd(walker->programs->maps.python_families), family,
                               interpreter, BPF_ANY);
}

size_t python_walker_prune(const struct python_walker *walker,
                           bool (*is_alive)(void *context, const struct python_family *family),
                           void *context)
{
    const int families = bpf_map__fd(walker->programs->maps.python_families);
    struct python_family next;
    size_t left = 0;
    for (bool has_next = bpf_map_get_next_key(families, NULL, &next) == 0; has_next;) {
        const struct python_family family = next;
        has_next = bpf_map_get_next_key(families, &family, &next) == 0;
        left += is_alive(context, &family) || bpf_map_delete_elem(families, &family) < 0;
    }
    return left;
}
