/* An extension for any CPython from 3.9, which calls back into Python. */
#define Py_LIMITED_API 0x03090000
#include <Python.h>

static volatile unsigned long sink;

__attribute__((noinline)) static PyObject *c_inner(PyObject *function)
{
    return PyObject_CallNoArgs(function);
}

static PyObject *c_outer(PyObject *module, PyObject *function)
{
    (void)module;
    return c_inner(function);
}

static PyObject *c_without_gil(PyObject *module, PyObject *rounds)
{
    (void)module;
    const unsigned long count = PyLong_AsUnsignedLong(rounds);
    PyThreadState *state = PyEval_SaveThread();
    for (unsigned long i = 0; i < count; i++)
        sink += i;
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"c_outer", c_outer, METH_O, NULL}, {"c_without_gil", c_without_gil, METH_O, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "calls_back", .m_methods = methods};

PyMODINIT_FUNC PyInit_calls_back(void)
{
    return PyModule_Create(&definition);
}
