/*
 * CPython as a runtime. The walker in the kernel takes a thread's Python frames at each sample, and
 * this puts them where the native stack has the calls of the evaluator that run them.
 */
#pragma once

#include "lib/runtime/runtime.h"

extern const struct runtime python_runtime;
