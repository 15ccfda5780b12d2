#include "lib/process/address_space.h"

#include <search.h>

#include "lib/base/clock.h"

/* Every lookup of a recent time reads all of them. */
enum {
    MAX_ENDED = 4096
};

struct address_space {
    unsigned references;
    void *tree;                  /* of the mappings that hold now, which never overlap */
    ARRAY(struct mapping) ended; /* by `until` */
    struct mapping *last_found;  /* in the tree, or NULL: the next address is likely there too */
};

struct visit {
    mapping_visitor *visit;
    void *context;
};

/* Mappings that overlap compare equal. */
static int compare_places(const void *left_pointer, const void *right_pointer)
{
    const struct mapping *left = left_pointer, *right = right_pointer;
    if (left->start < right->start)
        return right->start - left->start < left->size ? 0 : -1;
    return left->start - right->start < right->size ? 0 : 1;
}

static struct mapping *find_overlap(const struct address_space *space, const struct mapping *place)
{
    struct mapping *const *found = tfind(place, &space->tree, compare_places);
    return found ? *found : NULL;
}

static void destroy_mapping(void *pointer)
{
    struct mapping *mapping = pointer;
    module_drop(mapping->module);
    free(mapping);
}

static void insert(void *context, const struct mapping *mapping)
{
    struct address_space *space = context;
    if (mapping->until != TIME_NEVER) {
        if (ARRAY_PUSH(&space->ended, *mapping))
            module_hold(mapping->module);
        return;
    }
    struct mapping *copy = malloc(sizeof *copy);
    if (!copy)
        return;
    *copy = *mapping;
    module_hold(copy->module);
    if (!tsearch(copy, &space->tree, compare_places))
        destroy_mapping(copy);
}

struct address_space *address_space_share(struct address_space *space)
{
    if (space)
        space->references++;
    return space;
}

void address_space_drop(struct address_space *space)
{
    if (!space || --space->references > 0)
        return;
    tdestroy(space->tree, destroy_mapping);
    ARRAY_FOR_EACH(mapping, &space->ended)
        module_drop(mapping->module);
    ARRAY_FREE(&space->ended);
    free(space);
}

static struct address_space *unshare_space(struct address_space *shared)
{
    if (shared && shared->references == 1)
        return shared;
    struct address_space *space = calloc(1, sizeof *space);
    if (space) {
        space->references = 1;
        address_space_visit(shared, insert, space);
    }
    address_space_drop(shared);
    return space;
}

static void keep_part(struct address_space *space, const struct mapping *whole, uint64_t start,
                      uint64_t end, uint64_t time)
{
    if (start < end)
        insert(space, &(struct mapping){start, end - start, whole->offset + (start - whole->start),
                                        time, TIME_NEVER, whole->module});
}

static bool is_part_of(const struct mapping *part, const struct mapping *whole)
{
    return whole && part->module == whole->module && part->start >= whole->start &&
           part->start + part->size <= whole->start + whole->size &&
           part->start - part->offset == whole->start - whole->offset;
}

void address_space_map(struct address_space **owner, const struct mapping *mapping)
{
    if (mapping->size == 0 || mapping->size > UINT64_MAX - mapping->start)
        return;
    /* The kernel reports a mapping again each time its protection changes. */
    if (*owner && is_part_of(mapping, find_overlap(*owner, mapping)))
        return;
    struct address_space *space = *owner = unshare_space(*owner);
    if (!space)
        return;
    space->last_found = NULL;
    for (struct mapping *old; (old = find_overlap(space, mapping)); destroy_mapping(old)) {
        tdelete(old, &space->tree, compare_places);
        keep_part(space, old, old->start, mapping->start, mapping->from);
        keep_part(space, old, mapping->start + mapping->size, old->start + old->size,
                  mapping->from);
        old->until = mapping->from;
        if (old->from < old->until)
            insert(space, old);
    }
    if (space->ended.count > MAX_ENDED)
        address_space_prune(space, space->ended.items[MAX_ENDED / 2].until + 1);
    if (mapping->module)
        keep_part(space, mapping, mapping->start, mapping->start + mapping->size, mapping->from);
}

void address_space_prune(struct address_space *space, uint64_t horizon)
{
    if (!space)
        return;
    size_t kept = 0;
    ARRAY_FOR_EACH(mapping, &space->ended) {
        if (mapping->until >= horizon)
            space->ended.items[kept++] = *mapping;
        else
            module_drop(mapping->module);
    }
    space->ended.count = kept;
    if (kept == 0)
        ARRAY_FREE(&space->ended);
}

size_t address_space_find(struct address_space *space, uint64_t address, uint64_t from,
                          uint64_t until, mapping_visitor *visit, void *context)
{
    if (!space)
        return 0;
    size_t found = 0;
    struct mapping *current = space->last_found;
    if (!current || address - current->start >= current->size)
        current = space->last_found =
            find_overlap(space, &(struct mapping){.start = address, .size = 1});
    if (current && current->from <= until) {
        visit(context, current);
        found++;
        if (current->from <= from)
            return found;
    }
    for (size_t i = space->ended.count; i-- > 0 && space->ended.items[i].until > from;) {
        const struct mapping *mapping = &space->ended.items[i];
        if (address - mapping->start < mapping->size && mapping->from <= until) {
            visit(context, mapping);
            found++;
        }
    }
    return found;
}

static void visit_node(const void *node, VISIT order, void *context)
{
    const struct visit *visit = context;
    if (order == postorder || order == leaf)
        visit->visit(visit->context, *(const struct mapping *const *)node);
}

void address_space_visit(const struct address_space *space, mapping_visitor *visit, void *context)
{
    if (!space)
        return;
    ARRAY_FOR_EACH(mapping, &space->ended)
        visit(context, mapping);
    twalk_r(space->tree, visit_node, &(struct visit){visit, context});
}
