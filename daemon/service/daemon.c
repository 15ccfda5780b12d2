#include "daemon/service/daemon.h"

#include <event2/thread.h>
#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "daemon/control/methods.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "daemon/recorder/recorder_run.h"
#include "daemon/service/child.h"
#include "daemon/service/supervisor.h"
#include "daemon/symbols/symbolizer.h"
#include "daemon/trigger/sensors.h"

/* The allocator would otherwise keep, for good, what a burst of work once took. */
#define TRIM_EVERY MINUTE

DEFINE_CLEANUP(struct config *, config_free)
DEFINE_CLEANUP(struct sensors *, sensors_free)
DEFINE_CLEANUP(struct event_base *, event_base_free)

struct daemon {
    const struct arguments *arguments;
    struct config *config;
    struct control control;
    struct sensors *sensors;
    struct listener listeners[LISTENER_ROLES];
    struct server *server;
    struct supervisor *supervisor;
    struct child child;
    struct reload *reloads; /* the first is under way */

    int signals;
    struct event *signalled;
    bool was_asked_to_stop;
    struct event *tick;
    uint64_t ticks;
};

/* The files are read in the background, for one reload at a time. */
struct reload {
    struct background_task task;
    struct reload *next;
    struct daemon *daemon;
    struct connection *client; /* or NULL */
    struct config *config;
    int result;
    struct error error;
};

static void on_sensed(void *context, const struct trigger_config *trigger, const char *cause,
                      uint64_t time)
{
    const struct daemon *daemon = context;
    triggers_fire_sensed(daemon->control.triggers, trigger, cause, time);
}

static void on_reading(void *context, const char *recorder, const struct tally *tally)
{
    const struct daemon *daemon = context;
    if (daemon->sensors)
        sensors_take_reading(daemon->sensors, recorder, tally);
}

static void on_change(void *context)
{
    const struct daemon *daemon = context;
    supervisor_update(daemon->supervisor);
}

static void on_tick(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct daemon *daemon = context;
    ARRAY_FOR_EACH(recorder, recorder_set_all(daemon->control.recorders))
        recorder_measure(*recorder);
    supervisor_update(daemon->supervisor);
    if (++daemon->ticks % (TRIM_EVERY / RECORDER_MEASURE_EVERY) == 0)
        malloc_trim(0);
}

static int load_config(const struct arguments *arguments, struct config **config,
                       struct error *error)
{
    const int result = config_load(&arguments->config, config, error);
    if (result == 0)
        ARRAY_FOR_EACH(warning, &(*config)->warnings)
            log_warning("%s", *warning);
    return result;
}

static int require_same(const char *key, const char *now, const char *next, struct error *error)
{
    if (strcmp(now ? now : "", next ? next : "") == 0)
        return 0;
    return error_set(error, -EINVAL, "`%s` cannot change while the daemon runs: restart it", key);
}

static int set_groups(struct daemon *daemon, const struct config *config, struct error *error)
{
    const struct listener *listeners = daemon->listeners;
    int result = listener_set_group(&listeners[LISTENER_CONTROL], config->group.id, error);
    if (result == 0)
        result = listener_set_group(&listeners[LISTENER_TRIGGER], config->trigger_group.id, error);
    return result;
}

/* Makes `config` the one in force, and gives back the one that was. */
static int apply(struct daemon *daemon, struct config **config, json_t **changes,
                 struct error *error)
{
    CLEANUP(sensors_free_pointer) struct sensors *sensors = NULL;
    int result =
        sensors_new(daemon->control.shared.base, *config, on_sensed, daemon, &sensors, error);
    if (result < 0)
        return result;

    result = recorder_set_prepare(daemon->control.recorders, *config, changes, error);
    /* The stores come last: a lower quota deletes files, which cannot be undone. */
    if (result < 0 || (result = set_groups(daemon, *config, error)) < 0 ||
        (result = store_set_configure(daemon->control.shared.stores, *config, error)) < 0) {
        recorder_set_abandon(daemon->control.recorders);
        set_groups(daemon, daemon->config, NULL);
        return result;
    }

    sensors_free(daemon->sensors);
    daemon->sensors = TAKE_POINTER(sensors);
    struct config *previous = daemon->config;
    daemon->control.shared.config = daemon->config = *config;
    *config = previous;
    recorder_set_commit(daemon->control.recorders);
    return 0;
}

static void read_config(void *context)
{
    struct reload *reload = context;
    reload->result = load_config(reload->daemon->arguments, &reload->config, &reload->error);
}

static int apply_reload(struct reload *reload, json_t **changes)
{
    struct daemon *daemon = reload->daemon;
    struct error *error = &reload->error;
    const struct config *now = daemon->config, *next = reload->config;
    if (!daemon->supervisor)
        return error_set(error, -ESHUTDOWN, "the daemon is stopping");
    supervisor_begin_reload();
    int result = reload->result;
    if (result == 0 &&
        (result = require_same("directory", now->directory, next->directory, error)) == 0 &&
        (result = require_same("socket", now->socket, next->socket, error)) == 0 &&
        (result =
             require_same("trigger-socket", now->trigger_socket, next->trigger_socket, error)) == 0)
        result = apply(daemon, &reload->config, changes, error);
    supervisor_end_reload(daemon->supervisor);
    return result;
}

static void finish_reload(void *context)
{
    CLEANUP(free_pointer) struct reload *reload = context;
    struct daemon *daemon = reload->daemon;
    json_auto_t *changes = NULL;
    const int result = apply_reload(reload, &changes);
    config_free(reload->config);
    if (result < 0) {
        error_prefix(&reload->error, result, "the reload changed nothing");
        log_error("%s", reload->error.message);
    } else {
        log_info("reloaded the configuration");
    }
    if (reload->client && result < 0)
        connection_fail(reload->client, result, &reload->error);
    else if (reload->client)
        connection_reply(reload->client, json_incref(changes));
    if ((daemon->reloads = reload->next))
        background_run(daemon->control.shared.background, &daemon->reloads->task);
}

/* Changes everything or nothing, and logs which. `client` may be NULL. */
static int begin_reload(void *context, struct connection *client, struct error *error)
{
    struct daemon *daemon = context;
    struct reload **end = &daemon->reloads;
    for (; *end; end = &(*end)->next)
        if (!client && *end != daemon->reloads)
            return 0; /* that one has yet to read the files */
    struct reload *reload = *end = malloc(sizeof *reload);
    if (!reload)
        return error_no_memory(error);
    *reload = (struct reload){
        .task = {.work = read_config, .done = finish_reload, .context = reload},
        .daemon = daemon,
        .client = client,
    };
    if (reload == daemon->reloads)
        background_run(daemon->control.shared.background, &reload->task);
    background_wait(daemon->control.shared.background, BACKGROUND_PATIENCE);
    return 0;
}

/* A command gets one chance to end by itself. A terminal has signalled it already. */
static void stop_on_signal(struct daemon *daemon, const struct signalfd_siginfo *signal)
{
    if (daemon->child.pid && signal->ssi_code != SI_KERNEL)
        kill(daemon->child.pid, (int)signal->ssi_signo);
    if (!daemon->child.pid || daemon->was_asked_to_stop) {
        daemon->child.status = daemon->child.pid ? CHILD_SIGNALLED + (int)signal->ssi_signo : 0;
        event_base_loopbreak(daemon->control.shared.base);
    }
    daemon->was_asked_to_stop = true;
}

static void on_signal(evutil_socket_t signals, short what, void *context)
{
    (void)what;
    struct daemon *daemon = context;
    struct signalfd_siginfo signal;
    if (read(signals, &signal, sizeof signal) != sizeof signal)
        return;

    const struct arguments *arguments = daemon->arguments;
    if (signal.ssi_signo == SIGCHLD) {
        if (child_reap(&daemon->child))
            event_base_loopbreak(daemon->control.shared.base);
    } else if (signal.ssi_signo == SIGHUP && (arguments->config.file || !arguments->command)) {
        struct error error;
        if (begin_reload(daemon, NULL, &error) < 0)
            log_error("the reload changed nothing: %s", error.message);
    } else {
        stop_on_signal(daemon, &signal);
    }
}

/* Before there are threads, so that all of them have the signals blocked. */
static int take_signals(struct daemon *daemon, struct error *error)
{
    static const int taken[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        sigaddset(&set, taken[i]);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigprocmask(SIG_BLOCK, &set, NULL);

    daemon->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return daemon->signals < 0 ? error_set_errno(error, -errno, "cannot take signals") : 0;
}

static void log_from_libevent(int severity, const char *message)
{
    log_message(severity == EVENT_LOG_ERR ? LOG_ERR : LOG_WARNING, NULL, "libevent: %s", message);
}

static int make_loop(struct event_base **base, struct error *error)
{
    event_set_log_callback(log_from_libevent);
    if (evthread_use_pthreads() < 0 || !(*base = loop_new()))
        return error_set(error, -ENOMEM, "cannot make an event loop: out of memory or descriptors");
    return 0;
}

static int make_parts(struct daemon *daemon, struct error *error)
{
    struct event_base *base = daemon->control.shared.base;
    daemon->signalled = event_new(base, daemon->signals, EV_READ | EV_PERSIST, on_signal, daemon);
    daemon->tick = event_new(base, -1, EV_PERSIST, on_tick, daemon);
    struct control *control = &daemon->control;
    const struct trigger_answers answers = {connection_reply, connection_fail,
                                            connection_send_extract};
    control->shared.background = background_new(base);
    control->recorders = recorder_set_new(&control->shared);
    control->temporaries = temporaries_new(&control->shared);
    control->triggers = triggers_new(&control->shared, control->recorders, answers);
    if (!daemon->signalled || !daemon->tick || !control->shared.background || !control->recorders ||
        !control->temporaries || !control->triggers || event_add(daemon->signalled, NULL) < 0 ||
        loop_set_timer(daemon->tick, RECORDER_MEASURE_EVERY) < 0)
        return error_no_memory(error);
    return 0;
}

static int listen_on_sockets(struct daemon *daemon, struct error *error)
{
    const struct config *config = daemon->config;
    struct listener *control = &daemon->listeners[LISTENER_CONTROL];
    struct listener *trigger = &daemon->listeners[LISTENER_TRIGGER];
    int result = 0;
    if (control->socket < 0 && config->socket)
        result = listener_bind(control, config->socket, config->group.id, error);
    if (result == 0 && control->socket >= 0 && trigger->socket < 0 && config->trigger_socket)
        result = listener_bind(trigger, config->trigger_socket, config->trigger_group.id, error);
    return result < 0 ? result
                      : server_new(daemon->control.shared.base, daemon->listeners, methods_serve,
                                   &daemon->control, &daemon->server, error);
}

static int start(struct daemon *daemon, struct error *error)
{
    struct recorder_context *shared = &daemon->control.shared;
    char **command = daemon->arguments->command;
    int result;
    if ((result = listeners_inherit(daemon->listeners, error)) < 0 ||
        (result = load_config(daemon->arguments, &daemon->config, error)) < 0 ||
        (command && (result = child_fork(&daemon->child, command, error)) < 0))
        return result;

    struct config *config = daemon->config;
    shared->config = config;
    shared->command_pid = daemon->child.pid;
    json_auto_t *changes = NULL;
    if ((result = take_signals(daemon, error)) < 0)
        return result;
    log_start_thread();
    if ((result = make_loop(&shared->base, error)) < 0 ||
        (result = make_parts(daemon, error)) < 0 ||
        (result = store_set_new(config, &shared->stores, error)) < 0 ||
        (result = request_worker_new(shared->stores, shared->base, &shared->requests, error)) < 0 ||
        (result = listen_on_sockets(daemon, error)) < 0 ||
        (result = symbolizer_new(config->directory, &shared->symbolizer, error)) < 0 ||
        (result = apply(daemon, &config, &changes, error)) < 0)
        return result;

    shared->command_pid = 0;
    if (!(daemon->supervisor = supervisor_new(shared->base, daemon->control.recorders)))
        return error_no_memory(error);
    if (command)
        return child_let_run(&daemon->child, error);
    log_info("recording into %s", config->directory);
    return 0;
}

/* Negative if samples could not be stored. */
static int finish_recording(struct daemon *daemon, bool has_run)
{
    if (!daemon->control.shared.stores)
        return 0;
    supervisor_free(TAKE_POINTER(daemon->supervisor));
    ARRAY_FOR_EACH(recorder, recorder_set_all(daemon->control.recorders)) {
        if (has_run && daemon->arguments->command)
            recorder_stop_and_report(*recorder);
        else
            recorder_stop(*recorder);
    }
    sensors_free(TAKE_POINTER(daemon->sensors));
    temporaries_dismiss(daemon->control.temporaries);
    background_wait(daemon->control.shared.background, TIME_NEVER);
    triggers_dismiss_clients(daemon->control.triggers);
    const int stored = store_set_finish(daemon->control.shared.stores);
    request_worker_finish(daemon->control.shared.requests);
    return stored;
}

static void release(struct daemon *daemon)
{
    server_free(daemon->server);
    for (size_t role = 0; role < LISTENER_ROLES; role++)
        listener_close(&daemon->listeners[role]);
    triggers_free(daemon->control.triggers);
    free(daemon->control.temporaries);
    recorder_set_free(daemon->control.recorders);
    if (daemon->control.shared.symbolizer)
        symbolizer_free(daemon->control.shared.symbolizer);
    request_worker_free(daemon->control.shared.requests);
    store_set_free(daemon->control.shared.stores);
    background_free(daemon->control.shared.background);
    loop_free_event(daemon->tick);
    loop_free_event(daemon->signalled);
    event_base_free_pointer(&daemon->control.shared.base);
    close_descriptor(&daemon->signals);
    child_release(&daemon->child);
    config_free_pointer(&daemon->config);
    log_stop_thread();
}

int daemon_run(const struct arguments *arguments, struct error *error)
{
    CLEANUP(release)
    struct daemon daemon = {
        .arguments = arguments,
        .control = {.shared = {.on_reading = on_reading,
                               .on_change = on_change,
                               .listener = &daemon},
                    .started = clock_now(),
                    .reload = begin_reload},
        .signals = -1,
    };
    int result = start(&daemon, error);
    if (result == 0 && event_base_dispatch(daemon.control.shared.base) < 0)
        result = error_set(error, -EIO, "the event loop has failed");

    const int stored = finish_recording(&daemon, result == 0);
    if (result < 0)
        return result;
    if (stored < 0)
        log_error("some samples could not be stored: %s", strerror(-stored));
    /* A daemon that was told to stop has not failed, whatever it lost on the way. */
    if (stored < 0 && arguments->command && daemon.child.status == 0)
        return EXIT_FAILURE;
    return daemon.child.status;
}

int daemon_check(const struct arguments *arguments, struct error *error)
{
    CLEANUP(config_free_pointer) struct config *config = NULL;
    CLEANUP(event_base_free_pointer) struct event_base *base = NULL;
    CLEANUP(sensors_free_pointer) struct sensors *sensors = NULL;
    int result;
    if ((result = load_config(arguments, &config, error)) < 0 ||
        (result = make_loop(&base, error)) < 0 ||
        (result = sensors_new(base, config, on_sensed, NULL, &sensors, error)) < 0)
        return result;

    CLEANUP(buffer_free) struct buffer report = {0};
    ARRAY_FOR_EACH(settings, &config->recorders) {
        const struct recorder_run_options options = {
            .base = base, .config = config, .settings = *settings, .command_pid = getpid()};
        if ((result = recorder_run_check(&options, &report, error)) < 0)
            return result;
    }
    if (report.failed)
        return error_no_memory(error);
    config_print(config, stdout);
    if (report.size > 0)
        printf("\n%s", (const char *)report.data);
    return 0;
}
