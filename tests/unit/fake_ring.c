#include "tests/unit/fake_ring.h"

#include "tests/unit/unit.h"

#define CONTROL_SIZE 4096

struct perf_event_mmap_page *fake_ring_new(size_t size, uint64_t position)
{
    struct perf_event_mmap_page *ring = calloc(1, CONTROL_SIZE + size);
    ring->data_offset = CONTROL_SIZE;
    ring->data_size = size;
    ring->data_head = ring->data_tail = position;
    return ring;
}

static void copy_in(struct perf_event_mmap_page *ring, uint64_t position, const void *bytes,
                    size_t size)
{
    uint8_t *data = (uint8_t *)ring + CONTROL_SIZE;
    const size_t offset = position % ring->data_size;
    const size_t first = MIN(size, ring->data_size - offset);
    memcpy(data + offset, bytes, first);
    memcpy(data, (const uint8_t *)bytes + first, size - first);
}

bool fake_ring_put(struct perf_event_mmap_page *ring, uint32_t type, const void *body, size_t size)
{
    const struct perf_event_header header = {type, 0, (uint16_t)(sizeof header + size)};
    const uint64_t head = ring->data_head;
    if (head + header.size - __atomic_load_n(&ring->data_tail, __ATOMIC_ACQUIRE) >= ring->data_size)
        return false;
    copy_in(ring, head, &header, sizeof header);
    copy_in(ring, head + sizeof header, body, size);
    __atomic_store_n(&ring->data_head, head + header.size, __ATOMIC_RELEASE);
    return true;
}

uint8_t fake_tail_byte(uint64_t number, size_t index)
{
    return (uint8_t)(number * 131 + index * 7 + index / 256);
}

bool fake_ring_put_sample(struct perf_event_mmap_page *ring, uint64_t number, size_t tail_size)
{
    static struct __attribute__((packed)) {
        uint64_t id;
        uint32_t size;
        uint32_t type_and_flags;
        int32_t tid;
        uint64_t number;
        uint32_t padding;
        uint8_t tail[65536];
    } body = {.id = FAKE_EVENT_ID, .tid = 1};
    body.size = (uint32_t)(20 + tail_size);
    body.number = number;
    for (size_t i = 0; i < tail_size; i++)
        body.tail[i] = fake_tail_byte(number, i);
    return fake_ring_put(ring, PERF_RECORD_SAMPLE, &body, 32 + tail_size);
}

struct stream *fake_stream_new(void)
{
    struct stream *stream;
    ck_assert_int_eq(stream_new_local("fake", &stream, NULL), 0);
    struct event_description *event = stream_add_event(stream);
    *event =
        (struct event_description){.name = strdup("fake"), .flags = EVENT_HAS_TID, .period = 1};
    const struct field number = {
        .name = (char *)"number", .offset = 8, .size = 8, .element_size = 8};
    const struct field tail = {
        .name = (char *)"tail", .place = FIELD_TAIL, .offset = 20, .element_size = 1};
    ck_assert_int_eq(event_add_field(event, &number, NULL), 0);
    ck_assert_int_eq(event_add_field(event, &tail, NULL), 0);
    return stream;
}
