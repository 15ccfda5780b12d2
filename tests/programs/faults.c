/*
 * A library for LD_PRELOAD that makes allocations and I/O fail, stall or leave a trace. It acts
 * only in the process that it was given to. A site is a call together with the innermost frames of
 * the program that led to it.
 *
 *   FAULT_KIND=allocation|io   which calls have sites
 *   FAULT_DEPTH=N              how many frames a site has
 *   FAULT_SITE=HEX             a call from this site fails:
 *   FAULT_SKIP=N               the first, or the one after N others,
 *   FAULT_FOR_GOOD=1           and so does every later call of its kind
 *   FAULT_STALL=FILE           writes to files wait while FILE exists
 *   FAULT_KILL=CALL:N          the Nth call of that name is replaced by kill -9
 *   FAULT_LOG=FILE             gets "site HEX" for each call, if none is to fail; "failed" and the
 *                              callers; "synced INODE SIZE"; "named INODE" for each file in a
 *                              directory that is synced; and "held BYTES" of the heap at the exit
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_FRAMES 20
#define LOG_DESCRIPTOR 900
#define REAL(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(name) *real;                                                             \
        real ? real : (real = dlsym(RTLD_NEXT, #name));                                            \
    })

static const char *kind = "", *stall_file, *kill_call;
static uint64_t chosen_site;
static int site_depth;
static uintptr_t program_start, program_end;
static bool is_for_good;
static pid_t owner;
static atomic_bool has_failed;
static atomic_long calls_until_kill, calls_to_skip;
static __thread __attribute__((tls_model("initial-exec"))) bool is_inside;

static void log_line(const char *format, unsigned long first, unsigned long second)
{
    char line[64];
    syscall(SYS_write, LOG_DESCRIPTOR, line, snprintf(line, sizeof line, format, first, second));
}

__attribute__((weak)) void __lsan_disable(void);
__attribute__((weak)) void __lsan_enable(void);

/* This allocates, and what the loader keeps of it would look like a leak. */
static void load_unwinder(void)
{
    void *volatile starts_sanitizer = malloc(1), *frame;
    free(starts_sanitizer);
    if (__lsan_disable)
        __lsan_disable();
    backtrace(&frame, 1);
    if (__lsan_enable)
        __lsan_enable();
}

/* The first object is the program. */
static int find_program(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size, (void)context;
    program_start = object->dlpi_addr;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD)
            program_end = program_start + part->p_vaddr + part->p_memsz;
    return 1;
}

__attribute__((destructor)) static void log_heap(void)
{
    const struct mallinfo2 heap = mallinfo2();
    if (getpid() == owner)
        log_line("held %lu\n", heap.uordblks + heap.hblkhd, 0);
}

__attribute__((constructor)) static void set_up(void)
{
    load_unwinder();
    const char *log_path = getenv("FAULT_LOG");
    if (log_path) {
        const int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND, 0644);
        dup3(log, LOG_DESCRIPTOR, O_CLOEXEC);
        close(log);
    }
    kind = getenv("FAULT_KIND") ?: "";
    site_depth = atoi(getenv("FAULT_DEPTH") ?: "8");
    dl_iterate_phdr(find_program, NULL);
    chosen_site = strtoull(getenv("FAULT_SITE") ?: "0", NULL, 16);
    calls_to_skip = atol(getenv("FAULT_SKIP") ?: "0");
    is_for_good = getenv("FAULT_FOR_GOOD");
    stall_file = getenv("FAULT_STALL");
    if ((kill_call = getenv("FAULT_KILL")))
        calls_until_kill = atol(strchr(kill_call, ':') + 1);
    unsetenv("LD_PRELOAD");
    owner = getpid();
}

/* Only a library address's last bits are the same in every run. */
#define OFFSET_BITS 12
#define OFFSET_MASK ((1UL << OFFSET_BITS) - 1)
#define should_fail(call_kind, name)                                                               \
    is_chosen(call_kind, name, (uintptr_t)__builtin_return_address(0) & OFFSET_MASK)

static bool is_chosen(const char *call_kind, const char *name, uintptr_t caller)
{
    if (!owner || is_inside || getpid() != owner)
        return false;
    if (kill_call && strncmp(kill_call, name, strlen(name)) == 0 &&
        kill_call[strlen(name)] == ':' && --calls_until_kill == 0)
        kill(owner, SIGKILL);
    if (strcmp(kind, call_kind) != 0 || has_failed)
        return is_for_good && strcmp(kind, call_kind) == 0;
    /* A site ends in its caller, which spares most calls the cost of unwinding. */
    if (chosen_site && (chosen_site & OFFSET_MASK) != caller)
        return false;

    is_inside = true;
    void *frames[MAX_FRAMES];
    const int depth = backtrace(frames, MAX_FRAMES);
    uint64_t site = 1;
    for (int i = 0, taken = 0; i < depth && taken < site_depth; i++) {
        const uintptr_t frame = (uintptr_t)frames[i];
        if (frame >= program_start && frame < program_end) {
            site = (site ^ (frame - program_start)) * 0x100000001b3;
            taken++;
        }
    }
    site = site << OFFSET_BITS | caller;
    const bool fails = site == chosen_site && calls_to_skip-- == 0;
    if (fails) {
        has_failed = true;
        log_line("failed\n", 0, 0);
        backtrace_symbols_fd(frames, depth, LOG_DESCRIPTOR);
    } else if (!chosen_site) {
        log_line("site %lx\n", site, 0);
    }
    is_inside = false;
    return fails;
}

static mode_t type_of(int descriptor)
{
    struct stat status;
    return syscall(SYS_fstat, descriptor, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

/* Messages must get out, and what only wakes a thread has no device to fail. */
static bool is_fallible(int descriptor)
{
    return descriptor != STDERR_FILENO && type_of(descriptor) != 0;
}

static size_t spoil(FILE *file)
{
    file->_flags |= _IO_ERR_SEEN;
    return 0;
}

#define WRAP(call_kind, code, failure, type, name, parameters, arguments, condition)               \
    type name parameters                                                                           \
    {                                                                                              \
        if ((condition) && should_fail(call_kind, #name)) {                                        \
            errno = code;                                                                          \
            return failure;                                                                        \
        }                                                                                          \
        return REAL(name) arguments;                                                               \
    }
#define ALLOCATION(name, parameters, arguments)                                                    \
    WRAP("allocation", ENOMEM, NULL, void *, name, parameters, arguments, true)
#define IO(type, name, parameters, arguments)                                                      \
    WRAP("io", EIO, -1, type, name, parameters, arguments, true)
#define TRANSFER(name, parameters, arguments)                                                      \
    WRAP("io", EIO, -1, ssize_t, name, parameters, arguments, is_fallible(d))

ALLOCATION(malloc, (size_t size), (size))
ALLOCATION(calloc, (size_t count, size_t size), (count, size))
ALLOCATION(realloc, (void *old, size_t size), (old, size))
ALLOCATION(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
ALLOCATION(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
TRANSFER(read, (int d, void *data, size_t size), (d, data, size))
TRANSFER(readv, (int d, const struct iovec *parts, int count), (d, parts, count))
TRANSFER(writev, (int d, const struct iovec *parts, int count), (d, parts, count))
TRANSFER(pread, (int d, void *data, size_t size, off_t at), (d, data, size, at))
TRANSFER(pwrite, (int d, const void *data, size_t size, off_t at), (d, data, size, at))
TRANSFER(send, (int d, const void *data, size_t size, int flags), (d, data, size, flags))
TRANSFER(recv, (int d, void *data, size_t size, int flags), (d, data, size, flags))
TRANSFER(sendmsg, (int d, const struct msghdr *message, int flags), (d, message, flags))
TRANSFER(recvmsg, (int d, struct msghdr *message, int flags), (d, message, flags))
IO(int, socket, (int domain, int type, int protocol), (domain, type, protocol))
IO(int, socketpair, (int domain, int type, int protocol, int ends[2]),
   (domain, type, protocol, ends))
IO(int, memfd_create, (const char *name, unsigned flags), (name, flags))
IO(int, eventfd, (unsigned value, int flags), (value, flags))
IO(int, epoll_create1, (int flags), (flags))
WRAP("io", ENOSPC, -1, int, epoll_ctl, (int poll, int operation, int d, struct epoll_event *event),
     (poll, operation, d, event), operation == EPOLL_CTL_ADD)
IO(int, inotify_init1, (int flags), (flags))
IO(int, inotify_add_watch, (int d, const char *path, uint32_t mask), (d, path, mask))
IO(int, signalfd, (int d, const sigset_t *signals, int flags), (d, signals, flags))
IO(int, bind, (int d, __CONST_SOCKADDR_ARG address, socklen_t size), (d, address, size))
IO(int, connect, (int d, __CONST_SOCKADDR_ARG address, socklen_t size), (d, address, size))
IO(int, accept4, (int d, __SOCKADDR_ARG address, socklen_t *size, int flags),
   (d, address, size, flags))
IO(int, listen, (int d, int backlog), (d, backlog))
IO(int, flock, (int d, int operation), (d, operation))
IO(int, access, (const char *path, int mode), (path, mode))
IO(int, faccessat, (int d, const char *path, int mode, int flags), (d, path, mode, flags))
IO(off_t, lseek, (int d, off_t offset, int from), (d, offset, from))
IO(int, fseeko, (FILE * file, off_t offset, int from), (file, offset, from))
IO(int, lstat, (const char *path, struct stat *status), (path, status))
IO(int, chmod, (const char *path, mode_t mode), (path, mode))
IO(int, fchown, (int d, uid_t user, gid_t group), (d, user, group))
IO(int, stat, (const char *path, struct stat *status), (path, status))
IO(int, fstat, (int d, struct stat *status), (d, status))
IO(int, statvfs, (const char *path, struct statvfs *space), (path, space))
IO(int, ftruncate, (int d, off_t size), (d, size))
IO(int, fchmod, (int d, mode_t mode), (d, mode))
IO(int, mkdir, (const char *path, mode_t mode), (path, mode))
IO(int, rename, (const char *from, const char *to), (from, to))
IO(int, unlink, (const char *path), (path))
IO(int, mkostemp, (char *pattern, int flags), (pattern, flags))
IO(ssize_t, readlink, (const char *path, char *text, size_t size), (path, text, size))
WRAP("allocation", ENOMEM, MAP_FAILED, void *, mmap,
     (void *at, size_t size, int protection, int flags, int d, off_t offset),
     (at, size, protection, flags, d, offset), true)
WRAP("allocation", EAGAIN, EAGAIN, int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *context),
     (thread, attributes, run, context), true)
WRAP("io", EIO, NULL, struct dirent *, readdir, (DIR * directory), (directory), true)
WRAP("allocation", EAGAIN, -1, pid_t, fork, (void), (), true)
WRAP("allocation", EAGAIN, EAGAIN, int, posix_spawn,
     (pid_t * pid, const char *path, const posix_spawn_file_actions_t *actions,
      const posix_spawnattr_t *attributes, char *const words[], char *const variables[]),
     (pid, path, actions, attributes, words, variables), true)
WRAP("io", EIO, NULL, char *, realpath, (const char *path, char *whole), (path, whole), true)
WRAP("io", EIO, NULL, FILE *, tmpfile, (void), (), true)
WRAP("io", EIO, spoil(file), size_t, fread, (void *data, size_t size, size_t count, FILE *file),
     (data, size, count, file), true)
WRAP("io", EIO, spoil(file), size_t, fwrite,
     (const void *data, size_t size, size_t count, FILE *file), (data, size, count, file),
     file != stderr)
WRAP("io", EIO, NULL, DIR *, opendir, (const char *path), (path), true)
WRAP("io", EIO, NULL, FILE *, fopen, (const char *path, const char *mode), (path, mode), true)

/* LeakSanitizer calls this, and does not survive a failure of its allocations. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    is_inside = true;
    const int result = REAL(pthread_getattr_np)(thread, attributes);
    is_inside = false;
    return result;
}

static int fail_with(int code)
{
    errno = code;
    return -1;
}

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const int mode = va_arg(rest, int);
    va_end(rest);
    return should_fail("io", "open") ? fail_with(EIO) : REAL(open)(path, flags, mode);
}

int openat(int folder, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const int mode = va_arg(rest, int);
    va_end(rest);
    return should_fail("io", "openat") ? fail_with(EIO) : REAL(openat)(folder, path, flags, mode);
}

int ioctl(int descriptor, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return should_fail("io", "ioctl") ? fail_with(EIO) : REAL(ioctl)(descriptor, request, argument);
}

/* perf_event_open and openat2 have no functions of their own. */
long syscall(long number, ...)
{
    long given[6];
    va_list rest;
    va_start(rest, number);
    for (int i = 0; i < 6; i++)
        given[i] = va_arg(rest, long);
    va_end(rest);
    if ((number == SYS_perf_event_open || number == SYS_openat2) && should_fail("io", "syscall"))
        return fail_with(EIO);
    return REAL(syscall)(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

/* A write that fails, or is killed, has first written a part. */
ssize_t write(int descriptor, const void *data, size_t size)
{
    const bool is_file = descriptor > STDERR_FILENO && type_of(descriptor) == S_IFREG;
    while (is_file && stall_file && REAL(access)(stall_file, F_OK) == 0)
        usleep(10000);
    if (is_file && kill_call && size > 100)
        size /= 2;
    if (!is_fallible(descriptor) || !should_fail("io", "write"))
        return REAL(write)(descriptor, data, size);
    if (is_file && REAL(write)(descriptor, data, size / 2) < 0)
        return -1;
    return fail_with(EIO);
}

int fdatasync(int descriptor)
{
    struct stat status;
    if (should_fail("io", "fdatasync") || syscall(SYS_fstat, descriptor, &status) < 0)
        return fail_with(EIO);
    log_line("synced %lu %lu\n", status.st_ino, status.st_size);
    return 0;
}

int fsync(int descriptor)
{
    if (type_of(descriptor) != S_IFDIR)
        return fdatasync(descriptor);
    if (should_fail("io", "fsync"))
        return fail_with(EIO);
    _Alignas(struct dirent64) char entries[4096];
    for (ssize_t size; (size = getdents64(descriptor, entries, sizeof entries)) > 0;)
        for (char *next = entries; next < entries + size;
             next += ((struct dirent64 *)next)->d_reclen)
            if (((struct dirent64 *)next)->d_name[0] != '.')
                log_line("named %lu\n", ((struct dirent64 *)next)->d_ino, 0);
    return 0;
}
