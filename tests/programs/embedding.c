/* Python from its library. Naming its types here makes the linker copy them into this program. */
#include <Python.h>

int main(int argc, char **argv)
{
    if (PyCode_Type.tp_basicsize + PyUnicode_Type.tp_basicsize + PyBytes_Type.tp_basicsize == 0)
        return 1;
    return Py_BytesMain(argc, argv);
}
