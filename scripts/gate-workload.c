/* gate-workload even|mixed [PERCENT]...: fixed work in five stages, for gate-rates.
 * Each percentage is the extra work of one stage, in order.
 *
 * The even stages are the same loop. The mixed ones lean on different parts of the processor,
 * so that a busy neighbour slows them unequally, as it does the parts of a real program. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define STAGE(name) __attribute__((noinline)) void name(long steps)
#define KEEP(value) __asm__ volatile("# %c1" : "+r"(value) : "i"(__COUNTER__) : "memory")

enum { STAGES = 5, ITEMS = 40, TABLE_SIZE = 1 << 16, TEXT_SIZE = 4096 };

static uint64_t seed = 1;
static uint32_t table[TABLE_SIZE];
static unsigned char text[TEXT_SIZE];

static inline __attribute__((always_inline)) uint64_t next(uint64_t state) {
    state ^= state << 13;
    state ^= state >> 7;
    return state ^ state << 17;
}

#define EVEN_STAGE(name)         \
    STAGE(name) {                \
        uint64_t state = seed;   \
        while (steps--) {        \
            state = next(state); \
            KEEP(state);         \
        }                        \
    }

EVEN_STAGE(load)
EVEN_STAGE(decode)
EVEN_STAGE(resize)
EVEN_STAGE(sharpen)
EVEN_STAGE(encode)

/* Branches that cannot be predicted. */
STAGE(tokenize) {
    uint64_t state = seed, words = 0;
    while (steps--) {
        state = next(state);
        if (state & 1) {
            words++;
            KEEP(words);
        }
    }
    seed = state;
}

/* A chain of multiplications. */
STAGE(checksum) {
    uint64_t hash = seed;
    while (steps--) hash = (hash ^ text[steps % TEXT_SIZE]) * 0x100000001b3;
    KEEP(hash);
}

/* Loads that miss the first cache. */
STAGE(look_up) {
    uint32_t slot = 0;
    while (steps--) slot = table[(slot + steps) % TABLE_SIZE];
    KEEP(slot);
}

/* Floating-point division. */
STAGE(score) {
    double sum = 1;
    while (steps--) sum += 1 / sum;
    uint64_t rounded = sum;
    KEEP(rounded);
}

/* Stores. */
STAGE(render) {
    while (steps--) {
        text[steps * 7 % TEXT_SIZE] += steps;
        KEEP(steps);
    }
}

struct stage {
    void (*run)(long);
    long steps;
};

static const struct stage EVEN[STAGES] = {
    {load, 230000}, {decode, 230000}, {resize, 230000}, {sharpen, 230000}, {encode, 230000},
};
static const struct stage MIXED[STAGES] = {
    {tokenize, 80000}, {checksum, 400000}, {look_up, 100000}, {score, 90000}, {render, 500000},
};

int main(int count, char **arguments) {
    const struct stage *stages = count > 1 && !strcmp(arguments[1], "mixed") ? MIXED : EVEN;
    for (int slot = 0; slot < TABLE_SIZE; slot++) table[slot] = seed = next(seed);
    double factors[STAGES];
    for (int stage = 0; stage < STAGES; stage++)
        factors[stage] = 1 + (stage + 2 < count ? atof(arguments[stage + 2]) / 100 : 0);
    for (int item = 0; item < ITEMS; item++)
        for (int stage = 0; stage < STAGES; stage++) stages[stage].run(stages[stage].steps * factors[stage]);
    return 0;
}
