#include "daemon/context/cgroup_tree.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"

#define MAX_CGROUPS 65536
#define MAX_DEPTH 64
#define MAX_EVENT_READS 64 /* in one update, so that a flood cannot hold it for ever */
#define WATCHED (IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ONLYDIR)
/* Where inotify or a listing has failed, the whole tree is listed again this often. */
#define LIST_AGAIN_AFTER (10 * SECOND)
#define LINKS_OF_LEAF 2

DEFINE_CLEANUP(DIR *, closedir)

struct node {
    const struct hierarchy *hierarchy;
    struct node *parent;
    struct node *first_child;
    struct node *next; /* among its parent's */
    void *cgroup;      /* the listener's, or NULL */
    uint64_t inode;
    int watch; /* or -1 */
    unsigned depth;
    bool needs_listing;
    bool has_work; /* it or one below it needs listing */
    bool is_listed;
    char directory[];
};

struct cgroup_tree {
    struct cgroup_listener listener;
    hierarchy_list hierarchies;
    struct node *first_root;
    int notifier;
    ARRAY(struct node *) nodes;
    struct map node_by_watch; /* this and the next give an index in `nodes` */
    struct map node_by_inode; /* with the hierarchy's number */
    bool is_incomplete;       /* something may change, or may have, without a notice */
    bool finds_only_new;      /* all that it does not know was made since the last update */
    uint64_t listed_at;
};

static unsigned controllers_of(const struct mntent *mount)
{
    if (strcmp(mount->mnt_type, "cgroup2") == 0)
        return CONTROLLERS_V2;
    if (strcmp(mount->mnt_type, "cgroup") != 0)
        return 0;
    return (hasmntopt(mount, "cpu") ? CONTROLLER_CPU_V1 : 0) |
           (hasmntopt(mount, "cpuacct") ? CONTROLLER_CPUACCT_V1 : 0) |
           (hasmntopt(mount, "memory") ? CONTROLLER_MEMORY_V1 : 0);
}

int hierarchies_find(hierarchy_list *hierarchies)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return -errno;
    int result = 0;
    unsigned known = 0;
    char line[2 * PATH_MAX];
    for (struct mntent mount; result == 0 && getmntent_r(mounts, &mount, line, sizeof line);) {
        const unsigned controllers = controllers_of(&mount);
        if (!(controllers & ~known))
            continue;
        known |= controllers;
        char *mount_point = strdup(mount.mnt_dir);
        if (!mount_point ||
            !ARRAY_PUSH(hierarchies, (struct hierarchy){mount_point, controllers})) {
            free(mount_point);
            result = -ENOMEM;
        }
    }
    endmntent(mounts);
    return result;
}

void hierarchies_release(hierarchy_list *hierarchies)
{
    ARRAY_FOR_EACH(hierarchy, hierarchies)
        free(hierarchy->mount_point);
    ARRAY_FREE(hierarchies);
}

static uint32_t number_of(const struct cgroup_tree *tree, const struct hierarchy *hierarchy)
{
    return (uint32_t)(hierarchy - tree->hierarchies.items);
}

static void ask_for_listing(struct node *node)
{
    node->needs_listing = true;
    for (; node; node = node->parent)
        node->has_work = true;
}

/* False without memory, which moving a node that is indexed already does not need. */
static bool put_in_maps(struct cgroup_tree *tree, const struct node *node, uint32_t index)
{
    if (node->watch >= 0 && !map_put(&tree->node_by_watch, (uint64_t)node->watch, 0, index)) {
        map_remove(&tree->node_by_watch, (uint64_t)node->watch, 0);
        tree->is_incomplete = true;
    }
    return map_put(&tree->node_by_inode, node->inode, number_of(tree, node->hierarchy), index);
}

/* The watch comes before the listing, so that no child can slip in between. */
static void add_node(struct cgroup_tree *tree, const struct hierarchy *hierarchy,
                     struct node *parent, const char *name, uint64_t inode, bool is_new)
{
    const char *above = parent ? parent->directory : hierarchy->mount_point;
    const size_t size = strlen(above) + strlen(name) + sizeof "/";
    if (tree->nodes.count == MAX_CGROUPS || size > PATH_MAX ||
        (parent && parent->depth > MAX_DEPTH))
        return;
    struct node *node = ARRAY_RESERVE(&tree->nodes, 1) ? malloc(sizeof *node + size) : NULL;
    if (node)
        *node = (struct node){.hierarchy = hierarchy, .inode = inode, .watch = -1};
    if (!node || !put_in_maps(tree, node, (uint32_t)tree->nodes.count)) {
        free(node);
        tree->is_incomplete = true;
        return;
    }
    snprintf(node->directory, size, "%s%s%s", above, parent ? "/" : "", name);
    node->watch = inotify_add_watch(tree->notifier, node->directory, WATCHED);
    tree->is_incomplete |= node->watch < 0 && errno != ENOENT;
    put_in_maps(tree, node, (uint32_t)tree->nodes.count);
    tree->nodes.items[tree->nodes.count++] = node;

    struct node **first = parent ? &parent->first_child : &tree->first_root;
    node->parent = parent;
    node->depth = parent ? parent->depth + 1 : 0;
    node->next = *first;
    node->is_listed = true;
    *first = node;
    ask_for_listing(node);
    const char *path = parent ? node->directory + strlen(hierarchy->mount_point) : "/";
    node->cgroup = tree->listener.add(tree->listener.context, node->directory, path,
                                      hierarchy->controllers, is_new);
}

static void remove_node(struct cgroup_tree *tree, struct node **link)
{
    struct node *node = *link;
    *link = node->next;
    while (node->first_child)
        remove_node(tree, &node->first_child);
    if (node->cgroup)
        tree->listener.remove(tree->listener.context, node->cgroup);
    if (node->watch >= 0) {
        map_remove(&tree->node_by_watch, (uint64_t)node->watch, 0);
        /* It fails if the kernel has dropped the watch with its directory. */
        (void)inotify_rm_watch(tree->notifier, node->watch);
    }
    const uint32_t hierarchy = number_of(tree, node->hierarchy);
    const uint32_t index = map_get(&tree->node_by_inode, node->inode, hierarchy);
    map_remove(&tree->node_by_inode, node->inode, hierarchy);
    struct node *moved = tree->nodes.items[index] = tree->nodes.items[--tree->nodes.count];
    if (moved != node)
        put_in_maps(tree, moved, index);
    free(node);
}

static void note_child(struct cgroup_tree *tree, struct node *node, const struct dirent *entry)
{
    const uint32_t index =
        map_get(&tree->node_by_inode, entry->d_ino, number_of(tree, node->hierarchy));
    if (index == MAP_MISSING) {
        add_node(tree, node->hierarchy, node, entry->d_name, entry->d_ino, tree->finds_only_new);
        return;
    }
    struct node *child = tree->nodes.items[index];
    child->is_listed = strcmp(strrchr(child->directory, '/') + 1, entry->d_name) == 0;
    /* Cgroup v1 can rename one. It is dropped now, and found under its new name later. */
    tree->is_incomplete |= !child->is_listed;
}

static int note_children(struct cgroup_tree *tree, struct node *node)
{
    struct stat status;
    if (stat(node->directory, &status) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (status.st_nlink == LINKS_OF_LEAF)
        return 0;
    CLEANUP(closedir_pointer) DIR *directory = opendir(node->directory);
    if (!directory)
        return errno == ENOENT || errno == EACCES ? 0 : -errno;
    for (const struct dirent *entry; errno = 0, (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
            strcmp(entry->d_name, "..") != 0)
            note_child(tree, node, entry);
    return -errno;
}

static void list_children(struct cgroup_tree *tree, struct node *node)
{
    for (struct node *child = node->first_child; child; child = child->next)
        child->is_listed = false;
    if (note_children(tree, node) < 0) {
        tree->is_incomplete = true;
        return;
    }
    for (struct node **link = &node->first_child; *link;) {
        if ((*link)->is_listed)
            link = &(*link)->next;
        else
            remove_node(tree, link);
    }
}

static void list_where_needed(struct cgroup_tree *tree, struct node *first)
{
    for (struct node *node = first; node; node = node->next) {
        if (!node->has_work)
            continue;
        if (node->needs_listing)
            list_children(tree, node);
        list_where_needed(tree, node->first_child);
        node->needs_listing = node->has_work = false;
    }
}

static void take_event(struct cgroup_tree *tree, const struct inotify_event *event)
{
    tree->is_incomplete |= (event->mask & IN_Q_OVERFLOW) != 0;
    const uint32_t index = map_get(&tree->node_by_watch, (uint64_t)event->wd, 0);
    struct node *node = index == MAP_MISSING ? NULL : tree->nodes.items[index];
    if (node && event->mask & IN_ISDIR)
        ask_for_listing(node);
    else if (node && node->cgroup && event->mask & IN_MODIFY)
        tree->listener.change(tree->listener.context, node->cgroup);
}

static void take_events(struct cgroup_tree *tree)
{
    _Alignas(struct inotify_event) char events[16384];
    for (int i = 0; i < MAX_EVENT_READS; i++) {
        const ssize_t size = read(tree->notifier, events, sizeof events);
        if (size <= 0)
            return;
        for (size_t at = 0; at < (size_t)size;) {
            const struct inotify_event *event = (const void *)(events + at);
            take_event(tree, event);
            at += sizeof *event + event->len;
        }
    }
}

static void list_all_again(struct cgroup_tree *tree, uint64_t now)
{
    tree->is_incomplete = false;
    tree->listed_at = now;
    ARRAY_FOR_EACH(node, &tree->nodes) {
        tree->is_incomplete |= (*node)->watch < 0;
        (*node)->needs_listing = (*node)->has_work = true;
        if ((*node)->cgroup)
            tree->listener.change(tree->listener.context, (*node)->cgroup);
    }
}

void cgroup_tree_update(struct cgroup_tree *tree, uint64_t now)
{
    const bool is_first = tree->listed_at == 0;
    take_events(tree);
    tree->finds_only_new = !is_first && !tree->is_incomplete;
    if (is_first) {
        tree->listed_at = now;
        ARRAY_FOR_EACH(hierarchy, &tree->hierarchies)
            add_node(tree, hierarchy, NULL, "", 0, false);
    } else if (tree->is_incomplete && now - tree->listed_at >= LIST_AGAIN_AFTER) {
        list_all_again(tree, now);
    }
    list_where_needed(tree, tree->first_root);
}

struct cgroup_tree *cgroup_tree_new(struct cgroup_listener listener)
{
    struct cgroup_tree *tree = malloc(sizeof *tree);
    if (!tree)
        return NULL;
    *tree = (struct cgroup_tree){.listener = listener,
                                 .notifier = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
    if (hierarchies_find(&tree->hierarchies) == -ENOMEM)
        cgroup_tree_free(TAKE_POINTER(tree));
    return tree;
}

void cgroup_tree_free(struct cgroup_tree *tree)
{
    if (!tree)
        return;
    while (tree->first_root)
        remove_node(tree, &tree->first_root);
    close_descriptor(&tree->notifier);
    ARRAY_FREE(&tree->nodes);
    map_free(&tree->node_by_watch);
    map_free(&tree->node_by_inode);
    hierarchies_release(&tree->hierarchies);
    free(tree);
}
