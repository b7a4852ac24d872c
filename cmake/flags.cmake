# Compiler settings for everything in this project. None reaches the programs that link it.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)

add_compile_definitions(_GNU_SOURCE)

# Results are bit-identical only if the compiler neither fuses nor reorders arithmetic, whatever
# CFLAGS asks for.
set(c_flags -fno-fast-math -ffp-contract=off -fno-math-errno)

list(APPEND c_flags -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla -Wstrict-prototypes
                    -Wmissing-prototypes -Wformat=2)
if(TBE_WERROR)
  list(APPEND c_flags -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")

if(TBE_SANITIZE)
  add_compile_options(-fsanitize=${TBE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TBE_SANITIZE})
endif()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TBE_TARGET_IS_X86_64)
set(TBE_AVX2_FLAGS -mavx2 -mfma -mf16c)
