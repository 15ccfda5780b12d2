/* `LOCK_SCOPE(&mutex);` holds a mutex until the end of the scope. */
#pragma once

#include <pthread.h>

#include "lib/base/cleanup.h"

DEFINE_CLEANUP(pthread_mutex_t *, pthread_mutex_unlock)

#define LOCK_SCOPE(mutex)                                                                          \
    CLEANUP(pthread_mutex_unlock_pointer)                                                          \
    __attribute__((unused)) pthread_mutex_t *locked_ = (pthread_mutex_lock(mutex), (mutex))
