/* Prints the offsets that layout.rs needs, from the headers of one version. tests.rs compares them. */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf("%s %zu\n", #name, (size_t)(value))
#define FIELD(name, type, field) SHOW(name, offsetof(type, field))

int main(void) {
    SHOW(minor, PY_MINOR_VERSION);
    FIELD(first_interpreter, _PyRuntimeState, interpreters.head);
    FIELD(next_interpreter, PyInterpreterState, next);
    FIELD(next_thread, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
    FIELD(file, PyCodeObject, co_filename);
    FIELD(first_line, PyCodeObject, co_firstlineno);
    FIELD(object_type, PyObject, ob_type);
    FIELD(length, PyASCIIObject, length);
    FIELD(length, PyVarObject, ob_size);
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(method_function, PyMethodObject, im_func);
    FIELD(function_code, PyFunctionObject, func_code);
    FIELD(function_name, PyFunctionObject, func_qualname);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(string_state, PyASCIIObject, state);
    SHOW(ascii_data, sizeof(PyASCIIObject));
    SHOW(other_data, sizeof(PyCompactUnicodeObject));
    FIELD(other_data, PyUnicodeObject, data);
    PyASCIIObject string = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
    unsigned bits;
    memcpy(&bits, &string.state, sizeof bits);
    SHOW(string_bits, bits);
#if PY_MINOR_VERSION == 9
    FIELD(line_table, PyCodeObject, co_lnotab);
#else
    FIELD(line_table, PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION <= 10
    FIELD(first_thread, PyInterpreterState, tstate_head);
    FIELD(current_frame, PyThreadState, frame);
    FIELD(previous_frame, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(instruction, PyFrameObject, f_lasti);
    FIELD(locals, PyFrameObject, f_localsplus);
    FIELD(name, PyCodeObject, co_name);
#else
    FIELD(first_thread, PyInterpreterState, threads.head);
    FIELD(native_thread_id, PyThreadState, native_thread_id);
    FIELD(previous_frame, _PyInterpreterFrame, previous);
    FIELD(locals, _PyInterpreterFrame, localsplus);
    FIELD(name, PyCodeObject, co_qualname);
    FIELD(bytecode, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    FIELD(current_frame, PyThreadState, cframe);
    FIELD(c_frame_current, _PyCFrame, current_frame);
    FIELD(c_frame_previous, _PyCFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(instruction, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
    FIELD(current_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
    FIELD(entry_mark, _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION >= 12
    FIELD(entry_mark, _PyInterpreterFrame, owner);
    SHOW(entry_owner, FRAME_OWNED_BY_FRAME_OBJECT + 1);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    FIELD(index_in_frame, _PyInterpreterFrame, tlbc_index);
    FIELD(array_in_code, PyCodeObject, co_tlbc);
#endif
}
