/* Each input is read as a call by the daemon, and as a reply by the client. */
#include <stdlib.h>

#include "client/control/answer.h"
#include "lib/protocol/call.h"

/* What was accepted once must be accepted again, as the same call. */
static void require_round_trip(const struct call *call)
{
    CLEANUP(buffer_free) struct buffer first = {0}, second = {0}, refusal = {0};
    CLEANUP(varlink_call_release) struct varlink_call message = {0};
    struct call again;
    if (call_put(&first, call, NULL) < 0)
        return;
    if (varlink_parse_call((struct bytes){first.data, first.size - 1}, &message, NULL) < 0 ||
        call_parse(&message, &again, &refusal) < 0 || call_put(&second, &again, NULL) < 0 ||
        first.size != second.size || memcmp(first.data, second.data, first.size) != 0)
        abort();
}

static void read_as_call(struct bytes input)
{
    CLEANUP(varlink_call_release) struct varlink_call message = {0};
    CLEANUP(buffer_free) struct buffer refusal = {0};
    struct error error;
    struct call call;
    if (varlink_parse_call(input, &message, &error) < 0)
        return;
    if (call_parse(&message, &call, &refusal) < 0) {
        if (refusal.size == 0 || refusal.failed)
            abort();
        return;
    }
    require_round_trip(&call);
    json_decref(window_to_json(instant_resolve(call.since, INT32_MAX, 0),
                               instant_resolve(call.until, INT32_MAX, INT64_MAX)));
}

static void read_as_reply(struct bytes input)
{
    json_auto_t *reply = NULL;
    struct error error;
    if (varlink_parse_reply(input, &reply, &error) < 0)
        return;
    const struct answer answer = {&(struct invocation){.utc = true}, reply, "", stdout};
    answer_print_listing(&answer);
    answer_print_saved(&answer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_call((struct bytes){data, size});
    read_as_reply((struct bytes){data, size});
    return 0;
}
