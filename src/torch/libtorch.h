/* The part of PyTorch's stable C ABI that the operators use, found in the libtorch that the process
 * has loaded. Its own headers compile only as C++, and would make PyTorch a need of the build. */
#ifndef TBE_TORCH_LIBTORCH_H
#define TBE_TORCH_LIBTORCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct torch_tensor torch_tensor;
typedef struct torch_list torch_list;
typedef struct torch_string torch_string;
typedef struct torch_library torch_library;

/* An argument or a result: a number in the low bits, or a pointer. An optional one is 0, or points
 * to another value. */
typedef uint64_t torch_value;

typedef void (*torch_kernel)(torch_value *stack, uint64_t num_arguments, uint64_t num_results);
typedef void (*torch_range_fn)(int64_t begin, int64_t end, void *arg);

#define LIBTORCH_VERSION(major, minor) (UINT64_C(major) << 56 | UINT64_C(minor) << 48)

/* X(result, prefix, name, parameters). Those with parameters return 0 for success. */
#define LIBTORCH_FUNCTIONS(X)                                                                      \
    X(int32_t, aoti_torch_, library_init_fragment,                                                 \
      (const char *space, const char *file, uint32_t line, torch_library **))                      \
    X(int32_t, aoti_torch_, library_init_impl,                                                     \
      (const char *space, const char *key, const char *file, uint32_t line, torch_library **))     \
    X(int32_t, aoti_torch_, library_def, (torch_library *, const char *schema))                    \
    X(int32_t, torch_, library_impl,                                                               \
      (torch_library *, const char *name, torch_kernel, uint64_t abi_version))                     \
    X(void, aoti_torch_, check,                                                                    \
      (bool holds, const char *function, const char *file, uint32_t line, const char *message))    \
    X(uint64_t, aoti_torch_, abi_version, (void))                                                  \
    X(int32_t, aoti_torch_, dtype_float32, (void))                                                 \
    X(int32_t, aoti_torch_, dtype_float16, (void))                                                 \
    X(int32_t, aoti_torch_, dtype_bfloat16, (void))                                                \
    X(int32_t, aoti_torch_, dtype_uint8, (void))                                                   \
    X(int32_t, aoti_torch_, dtype_int32, (void))                                                   \
    X(int32_t, aoti_torch_, dtype_int64, (void))                                                   \
    X(int32_t, aoti_torch_, device_type_cpu, (void))                                               \
    X(int32_t, aoti_torch_, device_type_cuda, (void))                                              \
    X(int32_t, aoti_torch_, layout_strided, (void))                                                \
    X(int32_t, aoti_torch_, is_defined, (torch_tensor *, bool *))                                  \
    X(int32_t, aoti_torch_, is_contiguous, (torch_tensor *, bool *))                               \
    X(int32_t, aoti_torch_, get_layout, (torch_tensor *, int32_t *))                               \
    X(int32_t, aoti_torch_, get_dtype, (torch_tensor *, int32_t *))                                \
    X(int32_t, aoti_torch_, get_device_type, (torch_tensor *, int32_t *))                          \
    X(int32_t, aoti_torch_, get_device_index, (torch_tensor *, int32_t *))                         \
    X(int32_t, aoti_torch_, get_dim, (torch_tensor *, int64_t *))                                  \
    X(int32_t, aoti_torch_, get_numel, (torch_tensor *, int64_t *))                                \
    X(int32_t, torch_, get_const_data_ptr, (torch_tensor *, const void **))                        \
    X(int32_t, torch_, get_mutable_data_ptr, (torch_tensor *, void **))                            \
    X(int32_t, aoti_torch_, empty_strided,                                                         \
      (int64_t ndim, const int64_t *sizes, const int64_t *strides, int32_t dtype,                  \
       int32_t device_type, int32_t device_index, torch_tensor **))                                \
    X(int32_t, aoti_torch_, copy_, (torch_tensor *, torch_tensor * source, int32_t non_blocking))  \
    X(int32_t, aoti_torch_, delete_tensor_object, (torch_tensor *))                                \
    X(int32_t, torch_, list_size, (torch_list *, size_t *))                                        \
    X(int32_t, torch_, list_get_item, (torch_list *, size_t index, torch_value *))                 \
    X(int32_t, torch_, delete_list, (torch_list *))                                                \
    X(int32_t, torch_, string_c_str, (torch_string *, const char **))                              \
    X(int32_t, torch_, delete_string, (torch_string *))                                            \
    X(int32_t, torch_, get_num_threads, (uint32_t *))                                              \
    X(int32_t, torch_, parallel_for,                                                               \
      (int64_t begin, int64_t end, int64_t grain, torch_range_fn, void *arg))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define LIBTORCH_MEMBER(result, prefix, name, parameters) result(*name) parameters;

typedef struct libtorch_functions {
    LIBTORCH_FUNCTIONS(LIBTORCH_MEMBER)
} libtorch_functions;

/* Filled by find_libtorch(), and constant once an operator is registered. */
extern libtorch_functions libtorch;

bool is_libtorch_loaded(void);

/* It never loads one, as that might not be the one that the program loads later. */
bool find_libtorch(void);

/* With the tag that Python's definition has, from the version on that takes tags. It sets no
 * message. */
bool define_operator(torch_library *library, const char *schema);

/* Frees what an optional value points to, but not what that holds. */
void delete_box(torch_value *box);

/* The calling thread's current cudaStream_t on that GPU. */
bool find_current_stream(int32_t gpu, void **stream);

#endif
