#include "client/flame/packed.h"

/* None of these digits needs an escape, in JSON or in a script. */
#define BASE 31
#define FIRST_LEADING_DIGIT '='
#define FIRST_LAST_DIGIT ']'
#define MAX_DIGITS 13

void packer_begin(struct packer *packer, const char *key)
{
    packer->key = key;
    if (packer->writes_arrays)
        json_begin_array(packer->json, key);
}

void packer_put(struct packer *packer, uint64_t number)
{
    if (packer->writes_arrays) {
        json_put_unsigned(packer->json, NULL, number);
        return;
    }
    uint8_t digits[MAX_DIGITS];
    size_t first = MAX_DIGITS;
    digits[--first] = (uint8_t)(FIRST_LAST_DIGIT + number % BASE);
    while ((number /= BASE) > 0)
        digits[--first] = (uint8_t)(FIRST_LEADING_DIGIT + number % BASE);
    buffer_put(&packer->text, digits + first, MAX_DIGITS - first);
}

void packer_end(struct packer *packer)
{
    if (packer->writes_arrays)
        json_end_array(packer->json);
    else
        json_put_bytes(packer->json, packer->key, buffer_bytes(&packer->text));
    packer->json->pending.failed |= packer->text.failed;
    buffer_free(&packer->text);
}
