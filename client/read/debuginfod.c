#include "client/read/debuginfod.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>

#include "client/cli/text.h"
#include "client/control/progress.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define DEFAULT_TIME_LIMIT (30 * SECOND)

#define LOAD(library, function) ((__typeof__(function) *)dlsym(library, #function))

struct debuginfod {
    void *library;
    debuginfod_client *client;
    bool has_tried_loading;
    bool has_warned;
    uint64_t time_limit;
    uint64_t time_used;

    /* Of the request in hand. */
    const char *what; /* until it has been announced */
    uint64_t deadline;
    struct progress progress;
};

struct debuginfod *debuginfod_new(uint64_t time_limit)
{
    const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);
    struct debuginfod *servers =
        urls && urls[strspn(urls, " ")] ? calloc(1, sizeof *servers) : NULL;
    if (servers)
        servers->time_limit = time_limit ? time_limit : DEFAULT_TIME_LIMIT;
    return servers;
}

/* The library stays loaded, since curl does not free all that it has made. */
void debuginfod_free(struct debuginfod *servers)
{
    if (servers && servers->client)
        LOAD(servers->library, debuginfod_end)(servers->client);
    free(servers);
}

/* Called at least once a second, unless the cache has the answer. Nonzero cancels. */
static int show_progress(debuginfod_client *client, long done, long total)
{
    struct debuginfod *servers = LOAD(RTLD_DEFAULT, debuginfod_get_user_data)(client);
    if (clock_now() >= servers->deadline)
        return 1;
    if (servers->what && total > 0)
        text_warn("debuginfod: fetching the debug file of %s", TAKE_POINTER(servers->what));
    servers->progress.done = (uint64_t)done;
    servers->progress.total = (uint64_t)total;
    progress_draw(&servers->progress);
    return 0;
}

static void load(struct debuginfod *servers)
{
    servers->has_tried_loading = true;
    void *library = servers->library = dlopen(DEBUGINFOD_SONAME, RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        text_warn("DEBUGINFOD_URLS is ignored: install libdebuginfod1 (%s)", dlerror());
        return;
    }
    if (!(servers->client = LOAD(library, debuginfod_begin)()))
        return;
    LOAD(library, debuginfod_set_user_data)(servers->client, servers);
    LOAD(library, debuginfod_set_progressfn)(servers->client, show_progress);
}

static void explain(struct debuginfod *servers, const char *what, int result)
{
    const bool is_late = servers->time_used >= servers->time_limit;
    if (servers->has_warned || (result == -ENOENT && !is_late))
        return;
    servers->has_warned = true;
    if (is_late)
        text_warn("debuginfod: gave up on %s and on later files after %s; allow more with "
                  "--debuginfod-wait",
                  what, quantity_duration(servers->time_limit).text);
    else
        text_warn("debuginfod: cannot fetch the debug file of %s: %s; check DEBUGINFOD_URLS", what,
                  strerror(-result));
}

char *debuginfod_fetch(struct debuginfod *servers, struct bytes build_id, const char *what)
{
    if (!servers->has_tried_loading)
        load(servers);
    if (!servers->client || build_id.size == 0 || build_id.size > UINT8_MAX)
        return NULL;
    /* When the time is up, the cache is still asked. */
    const uint64_t began = clock_now();
    servers->what = what;
    servers->deadline = time_add(began, time_subtract(servers->time_limit, servers->time_used));
    char *path = NULL;
    CLEANUP(close_descriptor)
    int result = LOAD(servers->library, debuginfod_find_debuginfo)(servers->client, build_id.data,
                                                                   (int)build_id.size, &path);
    servers->time_used += clock_now() - began;
    progress_erase(&servers->progress);
    if (result < 0)
        explain(servers, what, result);
    return result < 0 ? NULL : path;
}
