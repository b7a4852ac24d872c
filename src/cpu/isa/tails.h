/* For instruction sets without masked moves: the last 0, 2, 4 or 6 bytes of a row, as the low bytes
 * of a little-endian word. Their number is `bytes % 8`, so the branches go one way for a table. */
#ifndef TBE_CPU_ISA_TAILS_H
#define TBE_CPU_ISA_TAILS_H

#include <string.h>

#include "core/compiler.h"

TBE_INLINE uint64_t load_tail(const char *at, int bytes) {
    uint16_t two = 0;
    if (bytes & 2) {
        memcpy(&two, at + (bytes & 4), sizeof two);
    }
    uint64_t tail = two;
    if (bytes & 4) {
        uint32_t four;
        memcpy(&four, at, sizeof four);
        tail = tail << 32 | four;
    }
    return tail;
}

TBE_INLINE void store_tail(char *at, int bytes, uint64_t tail) {
    if (bytes & 4) {
        memcpy(at, &tail, 4);
        at += 4;
        tail >>= 32;
    }
    if (bytes & 2) {
        memcpy(at, &tail, 2);
    }
}

#endif
