#include "lib/base/io.h"

#include <errno.h>
#include <fcntl.h>

#include "lib/base/cleanup.h"

enum {
    READ_SIZE = 4096
};

int io_write_all(int descriptor, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written =
            TEMP_FAILURE_RETRY(write(descriptor, (const char *)data + done, size - done));
        if (written < 0)
            return -errno;
        done += (size_t)written;
    }
    return 0;
}

int io_read_at(int descriptor, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = TEMP_FAILURE_RETRY(
            pread(descriptor, (char *)data + done, size - done, (off_t)(offset + done)));
        if (got <= 0)
            return got < 0 ? -errno : -ENODATA;
        done += (size_t)got;
    }
    return 0;
}

int io_read_all(int descriptor, size_t limit, struct buffer *contents)
{
    for (const size_t start = contents->size; contents->size - start <= limit;) {
        if (!buffer_reserve(contents, READ_SIZE))
            return -ENOMEM;
        const ssize_t got = TEMP_FAILURE_RETRY(
            read(descriptor, contents->data + contents->size, contents->capacity - contents->size));
        if (got < 0)
            return -errno;
        if (got == 0) {
            contents->data[contents->size] = '\0';
            return 0;
        }
        contents->size += (size_t)got;
    }
    return -EFBIG;
}

int io_read_file(const char *path, size_t limit, struct buffer *contents)
{
    CLEANUP(close_descriptor) int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    return descriptor < 0 ? -errno : io_read_all(descriptor, limit, contents);
}

int io_read_line(const char *path, char *line, size_t capacity)
{
    CLEANUP(close_descriptor) int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return -errno;
    const ssize_t got = TEMP_FAILURE_RETRY(read(descriptor, line, capacity - 1));
    if (got < 0)
        return -errno;
    line[got] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return 0;
}
