/* The thread that serves requests. It keeps many waiting at once, for cuts or for their time. */
#pragma once

#include "daemon/store/gathering.h"
#include "daemon/store/pins.h"

enum request_need {
    NEED_NOTHING,
    NEED_CUT,
    NEED_ROTATION,
};

/* The desk's thread owns a request from its submission until it is answered. */
struct request {
    struct queue_item item;
    struct request *next_waiting;
    int (*serve)(struct request *request, struct pins *pins);
    enum request_need need;
    bool is_read_only;
    atomic_bool is_abandoned;

    uint64_t made_at;
    uint64_t due;       /* it waits for segments that end no earlier */
    uint64_t cut_asked; /* when the cuts were asked for, or 0 */
    struct gathering gathering;
    text_list words; /* a pin's name, id and note; or the pin asked for */
    bool is_automatic;

    request_callback *done;
    void *context;
    struct outcome outcome;
    ARRAY(struct listed_recording) recordings;
    text_list texts; /* what those point to */
};

void request_free(struct request *request);

/* Reads the pins, and starts the thread. desk_free must follow, even if this fails. */
int desk_open(struct storage *storage, struct event_base *base, struct desk **opened,
              struct error *error);
/* Serves what waits with what there is, and calls the callbacks. Both take NULL. */
void desk_finish(struct desk *desk);
void desk_free(struct desk *desk);

void desk_submit(struct desk *desk, struct request *request);
/* With the storage's lock held: a segment has ended, or a feed has gone. */
void desk_notice_progress(struct desk *desk);
