#include "daemon/process/inbox.h"

#include "lib/base/clock.h"

void inbox_init(struct inbox *inbox)
{
    *inbox = (struct inbox){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
}

void inbox_release(struct inbox *inbox)
{
    symbol_job_free_all(inbox->mail.answers);
    pthread_cond_destroy(&inbox->wake);
    pthread_mutex_destroy(&inbox->lock);
}

void inbox_put_batch(struct inbox *inbox, struct batch *batch)
{
    pthread_mutex_lock(&inbox->lock);
    batch->next = inbox->mail.batches;
    inbox->mail.batches = batch;
    pthread_mutex_unlock(&inbox->lock);
    pthread_cond_signal(&inbox->wake);
}

void inbox_put_answer(void *client, struct symbol_job *job)
{
    struct inbox *inbox = client;
    pthread_mutex_lock(&inbox->lock);
    job->next = inbox->mail.answers;
    inbox->mail.answers = job;
    if (inbox->awaits_names || job->kind == JOB_UNWIND)
        pthread_cond_signal(&inbox->wake);
    pthread_mutex_unlock(&inbox->lock);
}

static void raise_flag(struct inbox *inbox, bool *flag)
{
    pthread_mutex_lock(&inbox->lock);
    *flag = true;
    pthread_cond_signal(&inbox->wake);
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_ask_for_scan(struct inbox *inbox)
{
    raise_flag(inbox, &inbox->mail.wants_scan);
}

void inbox_close(struct inbox *inbox)
{
    raise_flag(inbox, &inbox->mail.is_closing);
}

struct mail inbox_take(struct inbox *inbox, uint64_t deadline)
{
    const struct timespec until = clock_deadline(MIN(deadline, clock_now() + HOUR));
    pthread_mutex_lock(&inbox->lock);
    inbox->awaits_names = deadline != TIME_NEVER;
    const bool has_mail =
        inbox->mail.batches || inbox->mail.wants_scan ||
        (inbox->awaits_names ? inbox->mail.answers != NULL : inbox->mail.is_closing);
    if (!has_mail && deadline > 0)
        pthread_cond_clockwait(&inbox->wake, &inbox->lock, CLOCK_MONOTONIC, &until);
    struct mail mail = inbox->mail;
    inbox->mail = (struct mail){.is_closing = mail.is_closing};
    pthread_mutex_unlock(&inbox->lock);

    for (struct batch *newest = TAKE_POINTER(mail.batches), *batch; (batch = newest);) {
        newest = batch->next;
        batch->next = mail.batches;
        mail.batches = batch;
    }
    return mail;
}
