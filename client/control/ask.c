#include "client/control/ask.h"

#include "lib/base/escape.h"

struct asker {
    const struct invocation *invocation;
    answer_printer *print;
    FILE *out;
};

static bool add_text(json_t *object, const char *key, const char *text)
{
    return json_object_set_new(object, key, varlink_text(text)) == 0;
}

/* In ASCII, so that no character from a daemon can act on a terminal. */
static int print_json(json_t *object, const struct exchange *exchange, FILE *out)
{
    if (!add_text(object, "daemon", exchange->target->name))
        return -ENOMEM;
    CLEANUP(free_pointer)
    char *text = json_dumps(object, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    if (!text)
        return -ENOMEM;
    fprintf(out, "%s\n", text);
    return 0;
}

static bool describe_saved_file(const struct exchange *exchange)
{
    json_t *reply = exchange->reply;
    const json_t *transfer = exchange->transfer;
    json_object_del(reply, "transfer");
    if (strcmp(varlink_get_text(reply, "state"), "pending") == 0 &&
        (json_object_del(reply, "pending"), !add_text(reply, "state", "saved")))
        return false;
    json_auto_t *more = json_pack("{sO sO* sb}", "bytes", json_object_get(transfer, "size"),
                                  "window", json_object_get(transfer, "window"), "is_incomplete",
                                  json_is_true(json_object_get(transfer, "is_incomplete")));
    return json_object_update(reply, more) == 0 && add_text(reply, "file", exchange->download.path);
}

static int print_text(const struct asker *asker, const struct exchange *exchange)
{
    CLEANUP(buffer_free) struct buffer prefix = {0};
    if (exchange->errand->is_fleet) {
        escape_text(&prefix, exchange->target->name, ESCAPE_TERMINAL);
        buffer_printf(&prefix, ": ");
    }
    const struct answer answer = {asker->invocation, exchange->reply,
                                  prefix.data ? (const char *)prefix.data : "", asker->out};
    return prefix.failed ? -ENOMEM : asker->print(&answer);
}

static int on_answer(void *context, struct exchange *exchange, size_t place, struct error *error)
{
    (void)place;
    const struct asker *asker = context;
    if (exchange->transfer && !describe_saved_file(exchange))
        return error_no_memory(error);
    const int result = asker->invocation->json ? print_json(exchange->reply, exchange, asker->out)
                                               : print_text(asker, exchange);
    fflush(asker->out);
    return result < 0 ? error_no_memory(error) : 0;
}

static void on_failure(void *context, const struct exchange *exchange)
{
    const struct asker *asker = context;
    json_auto_t *failure = json_object();
    if (asker->invocation->json && add_text(failure, "error", exchange->error.message))
        print_json(failure, exchange, asker->out);
}

int ask(struct invocation *invocation, const struct call *call, const char *output,
        answer_printer *print, struct error *error)
{
    if (!output && method_transfers(call->method))
        return error_set(error, ERROR_USAGE, "say where the recording goes, with -o FILE");
    struct asker asker = {invocation, print, output_is_stdout(output) ? stderr : stdout};
    const struct round round = {
        .call = *call,
        .wants_recording = output != NULL,
        .output = output,
        .on_answer = on_answer,
        .on_failure = on_failure,
        .context = &asker,
    };
    return round_run(invocation, &round, error);
}

static struct instant instant_of(struct time_option time)
{
    if (!time.is_set)
        return (struct instant){INSTANT_UNSET, 0};
    return time.is_relative ? (struct instant){INSTANT_FROM_NOW, time.from_now}
                            : (struct instant){INSTANT_WALL, time.wall};
}

int ask_select(const struct invocation *invocation, struct call *call, struct buffer *storage,
               struct error *error)
{
    const struct selection *selection = &invocation->selection;
    call->since = instant_of(selection->since);
    call->until = instant_of(selection->until);
    ARRAY_FOR_EACH(names, &selection->recorders)
        buffer_printf(storage, "%s%s", storage->size ? "," : "", *names);
    if (storage->failed)
        return error_no_memory(error);

    struct call_list *recorders = &call->recorders;
    for (char *rest = (char *)storage->data; rest;) {
        if (recorders->count == CALL_MAX_LIST)
            return error_set(error, ERROR_USAGE, "at most %d recorders can be named",
                             CALL_MAX_LIST);
        recorders->items[recorders->count++] = strsep(&rest, ",");
    }
    return 0;
}

int ask_about_selection(struct invocation *invocation, struct call call, const char *output,
                        answer_printer *print, struct error *error)
{
    CLEANUP(buffer_free) struct buffer names = {0};
    const int result = ask_select(invocation, &call, &names, error);
    return result < 0 ? result : ask(invocation, &call, output, print, error);
}
