#include "daemon/symbols/wire.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "lib/base/clock.h"
#include "lib/base/cursor.h"

union descriptor_message {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static int wait_for(int socket, short events, uint64_t deadline)
{
    const struct timespec left = clock_timespec(time_subtract(deadline, clock_now()));
    const int ready = ppoll(&(struct pollfd){.fd = socket, .events = events}, 1,
                            deadline == TIME_NEVER ? NULL : &left, NULL);
    return ready > 0 || (ready < 0 && errno == EINTR) ? 0 : ready == 0 ? -ETIMEDOUT : -errno;
}

int wire_wait(int socket, uint64_t deadline)
{
    return wait_for(socket, POLLIN, deadline);
}

/* Sends or receives all of the message's parts. Its control data goes with the first bytes. */
static int transfer(int socket, struct msghdr message, bool is_sending, uint64_t deadline)
{
    for (size_t done = 0;;) {
        for (; message.msg_iovlen > 0 && done >= message.msg_iov->iov_len; message.msg_iovlen--)
            done -= message.msg_iov++->iov_len;
        if (message.msg_iovlen == 0)
            return 0;
        message.msg_iov->iov_base = (char *)message.msg_iov->iov_base + done;
        message.msg_iov->iov_len -= done;

        struct msghdr attempt = message;
        const ssize_t moved = is_sending ? sendmsg(socket, &attempt, MSG_DONTWAIT | MSG_NOSIGNAL)
                                         : recvmsg(socket, &attempt, MSG_DONTWAIT);
        if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR))
            return moved == 0 || errno == ECONNRESET ? -EPIPE : -errno;
        done = (size_t)MAX(moved, 0);
        if (moved > 0) {
            message.msg_control = NULL;
            message.msg_controllen = 0;
            continue;
        }
        const int result = wait_for(socket, is_sending ? POLLOUT : POLLIN, deadline);
        if (result < 0)
            return result;
    }
}

int wire_send(int socket, enum wire_type type, int32_t value, struct bytes payload, int descriptor,
              uint64_t deadline)
{
    struct wire_header header = {type, value, payload.size};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)payload.data, payload.size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    union descriptor_message control = {.space = {0}};
    if (descriptor >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return transfer(socket, message, true, deadline);
}

int wire_receive(int socket, struct wire_header *header, struct buffer *payload, int *descriptor,
                 uint64_t deadline)
{
    union descriptor_message control = {.space = {0}};
    struct iovec part = {header, sizeof *header};
    int result = transfer(socket,
                          (struct msghdr){.msg_iov = &part,
                                          .msg_iovlen = 1,
                                          .msg_control = descriptor ? &control : NULL,
                                          .msg_controllen = descriptor ? sizeof control : 0},
                          false, deadline);
    if (descriptor) {
        *descriptor = -1;
        if (control.header.cmsg_type == SCM_RIGHTS)
            memcpy(descriptor, CMSG_DATA(&control.header), sizeof *descriptor);
    }
    if (result < 0)
        return result;
    buffer_clear(payload);
    if (header->size > WIRE_MAX_SIZE)
        return -EBADMSG;
    if (!buffer_reserve(payload, (size_t)header->size))
        return -ENOMEM;
    part = (struct iovec){payload->data, (size_t)header->size};
    result = transfer(socket, (struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, false, deadline);
    payload->size = result == 0 ? (size_t)header->size : 0;
    return result;
}

void wire_put_debug_link(struct buffer *out, const struct debug_link *link)
{
    buffer_put_sized(out, link->build_id.data, link->build_id.size);
    buffer_put(out, link->name, strnlen(link->name, PATH_MAX));
    buffer_put_byte(out, 0);
}

struct debug_link wire_parse_debug_link(struct bytes payload)
{
    struct cursor in = cursor_over(payload.data, payload.size);
    const struct cursor id = cursor_sized(&in);
    return (struct debug_link){{id.next, id.left}, .name = cursor_string(&in)};
}

#define PUT_ARRAY(out, array)                                                                      \
    buffer_put_sized(out, (array)->items, (array)->count * sizeof *(array)->items)

void wire_put_job(struct buffer *out, const struct symbol_job *job)
{
    buffer_put_varint(out, job->files.count);
    ARRAY_FOR_EACH(file, &job->files) {
        buffer_put_varint(out, file->key);
        buffer_put_varint(out, file->kind);
        buffer_put_sized(out, file->identity.build_id.data, file->identity.build_id.size);
        buffer_put_varint(out, file->user.start);
        buffer_put_varint(out, file->user.size);
        buffer_put_varint(out, file->user.offset);
    }
    PUT_ARRAY(out, &job->offsets);
    PUT_ARRAY(out, &job->mappings);
    PUT_ARRAY(out, &job->runtimes);
    PUT_ARRAY(out, &job->dumps.list);
    buffer_put_varint(out, job->limit);
    buffer_put_byte(out, job->skips_sources);
    buffer_put(out, job->glob ? job->glob : "", job->glob ? strlen(job->glob) + 1 : 1);
}

static void *take_items(struct cursor *in, size_t item_size, size_t *count)
{
    const struct cursor items = cursor_sized(in);
    void *copy = malloc(items.left + 1);
    if (!copy) {
        cursor_fail(in);
        return NULL;
    }
    *count = items.left / item_size;
    return items.left > 0 ? memcpy(copy, items.next, items.left) : copy;
}

#define TAKE_ARRAY(in, array)                                                                      \
    ((array)->items = take_items(in, sizeof *(array)->items, &(array)->count))

int wire_parse_job(struct bytes payload, struct symbol_job *job)
{
    struct cursor in = cursor_over(payload.data, payload.size);
    for (uint64_t count = cursor_varint(&in); count > 0 && !in.failed; count--) {
        struct code_file file = {.key = cursor_varint(&in)};
        file.kind = (enum module_kind)cursor_varint(&in);
        const struct cursor id = cursor_sized(&in);
        file.identity.build_id = build_id_from((struct bytes){id.next, id.left});
        file.user.start = cursor_varint(&in);
        file.user.size = cursor_varint(&in);
        file.user.offset = cursor_varint(&in);
        if (!ARRAY_PUSH(&job->files, file))
            return -ENOMEM;
    }
    TAKE_ARRAY(&in, &job->offsets);
    TAKE_ARRAY(&in, &job->mappings);
    TAKE_ARRAY(&in, &job->runtimes);
    TAKE_ARRAY(&in, &job->dumps.list);
    job->limit = cursor_varint(&in);
    job->skips_sources = cursor_u8(&in) != 0;
    job->glob = strdup(cursor_string(&in));
    return in.failed || !job->glob ? -ENOMEM : 0;
}
