#include "daemon/log.h"
#include "daemon/own_work.h"
#include "daemon/service/arguments.h"
#include "daemon/service/daemon.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/clock.h"

#define EXIT_USAGE 2

int main(int argc, char **argv)
{
    symbolizer_run_child_if_asked(argc, argv);
    clock_find_namespace_offset();
    own_work_begin_thread(NULL);
    log_open();

    struct error error;
    CLEANUP(arguments_release) struct arguments arguments = {0};
    int result = arguments_parse(argv + (argc > 0), &arguments, &error);
    if (result < 0) {
        log_error("%s; see perftaped --help", error.message);
        return result == -ENOMEM ? EXIT_FAILURE : EXIT_USAGE;
    }

    if (arguments.wants_help)
        arguments_print_help();
    else if (arguments.wants_version)
        puts("perftaped " PACKAGE_VERSION);
    else
        result = (arguments.wants_check ? daemon_check : daemon_run)(&arguments, &error);
    if (result >= 0 && fflush(stdout) != 0)
        result = error_set_errno(&error, -errno, "cannot write to standard output");
    if (result < 0)
        log_error("%s", error.message);
    return result < 0 ? EXIT_FAILURE : result;
}
