/* Fixed work in short loops over text, for gate-rates.
 *
 * These loops run as fast as the processor can fetch them, so it matters where they lie. Those of gate-workload.c wait
 * for their own results, and it does not. */
#include <stddef.h>

#define STAGE(name) __attribute__((noipa)) size_t name(char *text, size_t size)

enum { SIZE = 4096, PASSES = 6000 };

STAGE(count_spaces) {
    size_t spaces = 0;
    for (size_t at = 0; at < size; at++) spaces += text[at] == ' ';
    return spaces;
}

STAGE(find_quote) {
    size_t at = 0;
    while (at < size && text[at] != '"' && text[at] != '\\') at++;
    return at;
}

STAGE(add_up) {
    size_t sum = 0;
    for (size_t at = 0; at < size; at++) sum += text[at] ^ at;
    return sum;
}

STAGE(lower_case) {
    for (size_t at = 0; at < size; at++)
        if (text[at] >= 'A' && text[at] <= 'Z') text[at] += 'a' - 'A';
    return size;
}

STAGE(longest_line) {
    size_t longest = 0, length = 0;
    for (size_t at = 0; at < size; at++) {
        length = text[at] == '\n' ? 0 : length + 1;
        if (length > longest) longest = length;
    }
    return longest;
}

int main(void) {
    static char text[SIZE];
    for (size_t at = 0; at < SIZE; at++) text[at] = "a short line of some plain text\n"[at % 32];
    for (int pass = 0; pass < PASSES; pass++) {
        count_spaces(text, SIZE);
        find_quote(text, SIZE);
        add_up(text, SIZE);
        lower_case(text, SIZE);
        longest_line(text, SIZE);
    }
    return 0;
}
