#include "daemon/process/cgroup_table.h"

#include <limits.h>
#include <stdio.h>

#include "daemon/directory.h"
#include "daemon/kernel/cgroup_path.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"

enum {
    REST_FOR_EACH_SCAN = 100, /* times as long as it took */
    SPARE_CGROUPS = 1024,
};

/* An id has an entry of each kind. */
enum entry {
    OWN_PATH,
    DOMAIN_PATH,
};

static const char *put(struct cgroup_generation *known, uint64_t id, enum entry entry,
                       const char *path)
{
    const uint32_t number = dictionary_add(&known->paths, path, strlen(path));
    return number != MAP_MISSING && map_put(&known->path_by_id, id, entry, number)
               ? (const char *)dictionary_at(&known->paths, number)->data
               : "";
}

static const char *get(const struct cgroup_table *table, uint64_t id, enum entry entry)
{
    const struct cgroup_generation *known = &table->current;
    if (map_get(&known->path_by_id, id, entry) == MAP_MISSING)
        known = &table->previous;
    const uint32_t number = map_get(&known->path_by_id, id, entry);
    return number == MAP_MISSING ? NULL : (const char *)dictionary_at(&known->paths, number)->data;
}

void cgroup_table_add(struct cgroup_table *table, uint64_t id, const char *path)
{
    put(&table->current, id, OWN_PATH, path);
}

/* A cgroup's id is the inode number of its directory. */
static int add_directory(void *context, const char *path, uint64_t inode)
{
    struct cgroup_table *table = context;
    const char *below = path + strlen(table->mount_point);
    cgroup_table_add(table, inode, *below ? below : "/");
    return 0;
}

void cgroup_table_scan(struct cgroup_table *table)
{
    const uint64_t began = clock_now();
    if (table->mount_point || cgroup_path_root(&table->mount_point, NULL) == 0)
        directory_walk(table->mount_point, add_directory, table);
    table->next_scan = began + (clock_now() - began) * REST_FOR_EACH_SCAN;
}

static bool is_threaded(const struct cgroup_table *table, const char *path)
{
    char file[2 * PATH_MAX], type[32];
    snprintf(file, sizeof file, "%s%s/cgroup.type", table->mount_point ? table->mount_point : "",
             path);
    return io_read_line(file, type, sizeof type) >= 0 && strcmp(type, "threaded") == 0;
}

const char *cgroup_table_path(struct cgroup_table *table, uint64_t id)
{
    const char *path = get(table, id, DOMAIN_PATH);
    if (path)
        return path;
    if (!get(table, id, OWN_PATH) && clock_now() >= table->next_scan) {
        cgroup_table_scan(table);
        if (!get(table, id, OWN_PATH))
            cgroup_table_add(table, id, ""); /* it is gone, or outside the daemon's namespace */
    }
    if (!(path = get(table, id, OWN_PATH)))
        return "";
    char domain[PATH_MAX];
    snprintf(domain, sizeof domain, "%s", path);
    for (char *slash; (slash = strrchr(domain, '/')) && slash[1] && is_threaded(table, domain);)
        slash[slash == domain] = '\0';
    return put(&table->current, id, DOMAIN_PATH, domain);
}

static void release_generation(struct cgroup_generation *known)
{
    dictionary_free(&known->paths);
    map_free(&known->path_by_id);
}

void cgroup_table_prune(struct cgroup_table *table)
{
    if (table->current.path_by_id.count < 3 * table->count_at_scan + SPARE_CGROUPS)
        return;
    release_generation(&table->previous);
    table->previous = table->current;
    table->current = (struct cgroup_generation){0};
    cgroup_table_scan(table);
    table->count_at_scan = table->current.path_by_id.count;
}

void cgroup_table_release(struct cgroup_table *table)
{
    release_generation(&table->current);
    release_generation(&table->previous);
    free(table->mount_point);
}
