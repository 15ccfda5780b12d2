#include "client/control/targets.h"

#include <ctype.h>
#include <stdio.h>

#include "lib/base/cleanup.h"
#include "lib/base/dictionary.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"

#define MAX_HOSTS_FILE (4 * MIB)
#define MAX_LABEL 100
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

struct loader {
    struct targets *targets;
    struct dictionary names;
    struct dictionary labels;
};

const char *targets_default_socket(void)
{
    const char *socket = getenv("PERFTAPE_SOCKET");
    return socket && *socket ? socket : DEFAULT_SOCKET;
}

void targets_release(struct targets *targets)
{
    ARRAY_FOR_EACH(target, &targets->all) {
        free(target->name);
        free(target->label);
        free(target->destination);
        free(target->port);
        free(target->socket);
    }
    ARRAY_FREE(&targets->all);
}

static bool consists_of(const char *text, size_t length, const char *allowed)
{
    return length > 0 && strspn(text, allowed) >= length;
}

/* [USER@]HOST[:PORT][/SOCKET]. An IPv6 address takes brackets if a port follows. */
static int parse_host(struct target *target, struct error *error)
{
    const char *text = target->name;
    const char *end = strchrnul(text, '/');
    const char *at = memrchr(text, '@', (size_t)(end - text));
    const char *host = at ? at + 1 : text;
    const int user_length = (int)(host - text);

    const char *port = memrchr(host, ':', (size_t)(end - host));
    if (port && port != strchr(host, ':') && port[-1] != ']')
        port = NULL;
    const char *host_end = port ? port : end;
    if (*host == '[' && host_end[-1] == ']') {
        host++;
        host_end--;
    }
    if (*text == '-' || *host == '-' ||
        (at && !consists_of(text, (size_t)(at - text), ALPHANUMERIC "._-@")) ||
        !consists_of(host, (size_t)(host_end - host), ALPHANUMERIC "._-:%") ||
        (port && !consists_of(port + 1, (size_t)(end - port - 1), "0123456789")))
        return error_set(error, ERROR_USAGE, "\"%s\" is no host: write [USER@]HOST[:PORT][/SOCKET]",
                         text);

    char *destination;
    if (asprintf(&destination, "%.*s%.*s", user_length, text, (int)(host_end - host), host) < 0)
        return error_no_memory(error);
    target->destination = destination;
    if ((port && !(target->port = strndup(port + 1, (size_t)(end - port - 1)))) ||
        (*end && !(target->socket = strdup(end))))
        return error_no_memory(error);
    return 0;
}

static int choose_label(struct loader *loader, struct target *target, struct error *error)
{
    const char *at = target->destination ? strrchr(target->destination, '@') : NULL;
    const char *source = at ? at + 1 : target->destination ? target->destination : target->name;
    char label[MAX_LABEL + 16];
    snprintf(label, MAX_LABEL, "%s", source + strspn(source, "./-"));
    for (char *next = label; *(next += strspn(next, ALPHANUMERIC "._-"));)
        *next = '_';

    const size_t length = strlen(label);
    for (unsigned copy = 2; dictionary_find(&loader->labels, label, strlen(label)) != MAP_MISSING;
         copy++)
        snprintf(label + length, sizeof label - length, "-%u", copy);
    if (!dictionary_intern(&loader->labels, label) || !(target->label = strdup(label)))
        return error_no_memory(error);
    return 0;
}

static int add(struct loader *loader, const char *name, bool is_remote, struct error *error)
{
    struct targets *targets = loader->targets;
    if (dictionary_find(&loader->names, name, strlen(name)) != MAP_MISSING)
        return 0;
    if (targets->all.count == TARGETS_MAX)
        return error_set(error, -E2BIG, "at most %d daemons can be asked at once", TARGETS_MAX);
    if (!dictionary_intern(&loader->names, name) || !ARRAY_PUSH(&targets->all, (struct target){0}))
        return error_no_memory(error);

    struct target *target = &targets->all.items[targets->all.count - 1];
    if (!(target->name = strdup(name)) || (!is_remote && !(target->socket = strdup(name))))
        return error_no_memory(error);
    const int result = is_remote ? parse_host(target, error) : 0;
    return result < 0 ? result : choose_label(loader, target, error);
}

static char *trim(char *line)
{
    char *end = strchrnul(line, '#');
    while (end > line && isspace((unsigned char)end[-1]))
        end--;
    *end = 0;
    return line + strspn(line, " \t");
}

static int add_file(struct loader *loader, const char *path, struct error *error)
{
    CLEANUP(buffer_free) struct buffer contents = {0};
    int result = strcmp(path, "-") == 0 ? io_read_all(STDIN_FILENO, MAX_HOSTS_FILE, &contents)
                                        : io_read_file(path, MAX_HOSTS_FILE, &contents);
    if (result < 0)
        return error_set_errno(error, result, "cannot read the hosts in %s", path);
    char *rest = (char *)contents.data;
    if (rest && strlen(rest) != contents.size)
        return error_set(error, -EINVAL, "%s holds NUL bytes: save it as UTF-8 text", path);
    if (rest && strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        rest += strlen(BYTE_ORDER_MARK);

    bool has_host = false;
    for (unsigned number = 1; rest; number++) {
        const char *host = trim(strsep(&rest, "\n"));
        if (*host && (result = add(loader, host, true, error)) < 0)
            return error_prefix(error, result == ERROR_USAGE ? -EINVAL : result, "%s:%u", path,
                                number);
        has_host |= *host != 0;
    }
    return has_host ? 0 : error_set(error, -EINVAL, "%s names no host: write one a line", path);
}

int targets_load(const struct invocation *invocation, struct targets *targets, struct error *error)
{
    struct loader loader = {.targets = targets};
    int result = 0;
    for (size_t i = 0; result == 0 && i < invocation->sockets.count; i++)
        result = add(&loader, invocation->sockets.items[i], false, error);
    for (size_t i = 0; result == 0 && i < invocation->hosts.count; i++)
        result = add(&loader, invocation->hosts.items[i], true, error);
    for (size_t i = 0; result == 0 && i < invocation->host_files.count; i++)
        result = add_file(&loader, invocation->host_files.items[i], error);
    if (result == 0 && targets->all.count == 0)
        result = add(&loader, targets_default_socket(), false, error);

    targets->is_fleet = targets->all.count > 1 || invocation->host_files.count > 0;
    dictionary_free(&loader.names);
    dictionary_free(&loader.labels);
    return result;
}
