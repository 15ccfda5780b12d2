#include "daemon/control/transfer.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "daemon/log.h"
#include "daemon/own_work.h"
#include "lib/base/quantity.h"

#define CHUNK_SIZE (64 * KIB)

/* Its thread owns it until it is joined. */
struct transfer {
    pthread_t thread;
    int socket;
    struct bytes reply;
    struct extract *extract;
    struct event *done;
    uint8_t chunk[CHUNK_SIZE];
};

static int send_all(int socket, struct bytes rest, struct error *error)
{
    while (rest.size > 0) {
        const ssize_t sent = send(socket, rest.data, rest.size, MSG_NOSIGNAL);
        if (sent >= 0) {
            rest = (struct bytes){rest.data + sent, rest.size - (size_t)sent};
            continue;
        }
        if (errno != EAGAIN && errno != EINTR)
            return error_set_errno(error, -errno, "cannot write to the client");
        struct pollfd room = {.fd = socket, .events = POLLOUT};
        if (poll(&room, 1, TRANSFER_STALL_SECONDS * 1000) == 0)
            return error_set(error, -ETIMEDOUT, "the client took nothing for %d s",
                             TRANSFER_STALL_SECONDS);
    }
    return 0;
}

static int send_recording(struct transfer *transfer, struct error *error)
{
    int result = send_all(transfer->socket, transfer->reply, error);
    while (result == 0) {
        const ssize_t size = extract_read(transfer->extract, transfer->chunk, CHUNK_SIZE, error);
        if (size <= 0)
            return (int)size;
        result = send_all(transfer->socket, (struct bytes){transfer->chunk, (size_t)size}, error);
    }
    return result;
}

static void *run(void *context)
{
    struct transfer *transfer = context;
    own_work_begin_thread("perftaped-send");
    struct error error;
    if (send_recording(transfer, &error) < 0)
        log_warning("a fetch was broken off: %s", error.message);
    /* Closing a file that was deleted meanwhile waits for the disk. */
    extract_free(transfer->extract);
    event_active(transfer->done, EV_WRITE, 0);
    return NULL;
}

int transfer_start(int socket, struct bytes reply, struct extract *extract, struct event *done,
                   struct transfer **transfer, struct error *error)
{
    struct transfer *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->socket = socket;
    made->reply = reply;
    made->extract = extract;
    made->done = done;

    const int result = -pthread_create(&made->thread, NULL, run, made);
    if (result < 0) {
        free(made);
        return error_set_errno(error, result, "cannot start a thread for the transfer");
    }
    *transfer = made;
    return 0;
}

void transfer_free(struct transfer *transfer)
{
    if (!transfer)
        return;
    shutdown(transfer->socket, SHUT_RDWR);
    pthread_join(transfer->thread, NULL);
    free(transfer);
}
